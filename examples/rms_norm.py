"""RMSNorm over each row. Run this file to check it."""

import tilewright as tw


@tw.kernel
def rms_norm_kernel(x, weight, out, eps, WIDTH: tw.Constant[int]):
    row = tw.load(x, (tw.bid(0), 0), (1, WIDTH)).astype(tw.float32)
    gain = tw.load(weight, 0, WIDTH).astype(tw.float32)
    normed = row * tw.rsqrt(tw.sum(row * row) / x.shape[1] + eps)
    tw.store(out, (tw.bid(0), 0), (normed * gain).astype(out.dtype))


def rms_norm(x, weight, eps=1e-6, out=None):
    out = tw.empty(x.shape, x.dtype, like=x) if out is None else out
    rms_norm_kernel[x.shape[0],](x, weight, out, eps, 256 * max(tw.cdiv(x.shape[1], 256), 1))
    return out


if __name__ == "__main__":
    from checking import check, random

    (x, exact), (weight, exact_weight) = random(300, 3584), random(3584)
    check("rms_norm", rms_norm(x, weight), exact / ((exact**2).mean(1, keepdims=True) + 1e-6) ** 0.5 * exact_weight)
