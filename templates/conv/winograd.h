// Winograd's F(m x m, 3 x 3): out = A [(G g G') * (B d B')] A', for a kernel g and an input tile d.
// Prepared weights depend on these matrices, so they never change.
#pragma once

namespace kj::conv {

template <int kOut>
struct Winograd {
  static constexpr int kIn = kOut + 2;

  // No row of B sums to more than 1 in magnitude, so no input overflows in its transform.
  double b[kIn][kIn] = {};
  double g[kIn][3] = {};
  double a[kOut][kIn] = {};

  // Toom and Cook's construction, with infinity as the last point.
  constexpr Winograd() {
    for (int i = 0; i < kIn; ++i) {
      const bool finite = i + 1 < kIn;
      double factor = 1;
      b[i][0] = 1;
      for (int other = 0; other + 1 < kIn; ++other) {
        if (other == i) continue;
        for (int j = kIn - 1; j >= 0; --j) b[i][j] = (j > 0 ? b[i][j - 1] : 0) - point(other) * b[i][j];
        if (finite) factor /= point(i) - point(other);
      }
      for (; magnitude(b[i]) > 1; factor *= 2) {
        for (double& value : b[i]) value /= 2;
      }
      for (int j = 0; j < 3; ++j) g[i][j] = finite ? power(point(i), j) : static_cast<double>(j == 2);
      for (int j = 0; j < kOut; ++j)
        a[j][i] = factor * (finite ? power(point(i), j) : static_cast<double>(j + 1 == kOut));
    }
  }

 private:
  // Near-reciprocal pairs amplify rounding less than the usual 1 and 2.
  static constexpr double point(int i) {
    const double size = i == 0 ? 0 : kOut == 2 ? 1 : i < 3 ? 0.625 : 1.5;
    return i % 2 == 0 ? -size : size;
  }

  static constexpr double power(double base, int exponent) {
    double result = 1;
    for (int i = 0; i < exponent; ++i) result *= base;
    return result;
  }

  static constexpr double magnitude(const double (&row)[kIn]) {
    double sum = 0;
    for (const double value : row) sum += value < 0 ? -value : value;
    return sum;
  }
};

}  // namespace kj::conv
