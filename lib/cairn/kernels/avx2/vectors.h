#pragma once

#include <immintrin.h>

#include <cstdint>
#include <numbers>

// NOLINTBEGIN(portability-simd-intrinsics): that is this folder's job
namespace cairn::avx2 {

using Floats = __m256;
inline constexpr int64_t kLanes = 8;

inline Floats all(float value) {
  return _mm256_set1_ps(value);
}
inline Floats multiply_add(Floats a, Floats b, Floats c) {
  return _mm256_fmadd_ps(a, b, c);
}
/// A NaN in `value` stays.
inline Floats at_least(Floats value, float bound) {
  return _mm256_max_ps(all(bound), value);
}
inline Floats at_most(Floats value, float bound) {
  return _mm256_min_ps(all(bound), value);
}

/// Returns e to the power of x, within two units of the last place. It takes x as -87 to 88.
inline Floats exponential(Floats x) {
  // x = n ln 2 + r, with ln 2 in two parts, and Taylor's series for r.
  constexpr float kLn2 = std::numbers::ln2_v<float>;
  constexpr auto kRest = static_cast<float>(std::numbers::ln2 - kLn2);
  const Floats bounded = at_most(at_least(x, -87), 88);
  const __m256i whole = _mm256_cvtps_epi32(bounded * std::numbers::log2e_v<float>);
  const Floats n = _mm256_cvtepi32_ps(whole);
  const Floats r = multiply_add(n, all(-kRest), multiply_add(n, all(-kLn2), bounded));
  Floats sum = multiply_add(all(1.0F / 5040), r, all(1.0F / 720));
  sum = multiply_add(multiply_add(sum, r, all(1.0F / 120)), r, all(1.0F / 24));
  sum = multiply_add(multiply_add(sum, r, all(1.0F / 6)), r, all(0.5F));
  sum = multiply_add(multiply_add(sum, r, all(1)), r, all(1));
  return sum * _mm256_castsi256_ps(
                   _mm256_slli_epi32(_mm256_add_epi32(whole, _mm256_set1_epi32(127)), 23));
}

inline Floats load(const float* from) {
  return _mm256_loadu_ps(from);
}

inline Floats load(const uint16_t* from) {
  const __m256i wide =
      _mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
  return _mm256_castsi256_ps(_mm256_slli_epi32(wide, 16));
}

inline void store(float* to, Floats values, bool bypasses_cache = false) {
  bypasses_cache ? _mm256_stream_ps(to, values) : _mm256_storeu_ps(to, values);
}

/// Rounds to the nearest, and halves to even.
inline void store(uint16_t* to, Floats values, bool /*bypasses_cache*/ = false) {
  const __m256i bits = _mm256_castps_si256(values);
  const __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
  const __m256i rounded = _mm256_add_epi32(bits, _mm256_add_epi32(odd, _mm256_set1_epi32(0x7fff)));
  const __m256i is_nan = _mm256_castps_si256(_mm256_cmp_ps(values, values, _CMP_UNORD_Q));
  const __m256i upper = _mm256_srli_epi32(_mm256_or_si256(rounded, is_nan), 16);
  _mm_storeu_si128(
      reinterpret_cast<__m128i*>(to),
      _mm_packus_epi32(_mm256_castsi256_si128(upper), _mm256_extracti128_si256(upper, 1)));
}

/// Call it after stores that bypass the cache, before another thread reads them.
inline void finish_stores() {
  _mm_sfence();
}

}  // namespace cairn::avx2
// NOLINTEND(portability-simd-intrinsics)
