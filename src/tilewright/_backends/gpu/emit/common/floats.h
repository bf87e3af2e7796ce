// For a float type T. Division follows Python.

TW_GENERIC T OF_T(float_mod)(T a, T b) {
  T rest = OF_T(float_remainder)(a, b);
  return rest == 0 ? T(copysignf(0, b)) : (rest < 0) != (b < 0) ? rest + b : rest;
}
TW_GENERIC T OF_T(float_floordiv)(T a, T b) {
  if (b == 0) return a / b;
  T rest = OF_T(float_remainder)(a, b), quotient = (a - rest) / b - T(rest != 0 && (rest < 0) != (b < 0));
  return quotient == 0 ? T(copysignf(0, a / b)) : T(OF_T(nearest_integer)(quotient));
}
