// The order of blocks.

typedef struct { u32 row, column; } Cell;
// Counts down a band of rows, then on to the next column, and so through band after band.
TW_FN Cell banded(u32 index, u32 rows, u32 columns, u32 band) {
  const u32 top = index / (band * columns) * band, within = index - top * columns, height = rows - top < band ? rows - top : band;
  const Cell cell = {top + within % height, within / height};
  return cell;
}
