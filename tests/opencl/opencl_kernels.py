import numpy as np

import tilewright as tw


@tw.kernel
def doubled(x, out):
    tw.store(out, (tw.bid(0), 0), 2 * tw.load(x, (tw.bid(0), 0), (8, 16)))


@tw.kernel
def accumulated(items):
    total = tw.zeros((4,), tw.float32)
    for index in range(len(items)):
        total += tw.load(items[index], 0, 4)
        tw.store(items[index], 0, total)


def numbers(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
