#pragma once

#include <array>

namespace ndtape::detail::cpu {

/// The numbers behind math-inl.hpp. Polynomials start at the constant term. Each is a minimax fit by the Remez exchange
/// in 50-digit arithmetic, weighted by its effect on the relative error of the final result, and then rounded:
///
///   exp, expm1  (exp(r) - 1 - r) / r^2        in r,      |r| <= 1.002 ln(2) / 2
///   exp2        2^r                           in r,      |r| <= 1 / 2
///   log         (2 atanh(s) / s - 2) / s^2    in s^2,    s^2 <= 0.0295
///   tanh        (tanh(x) / x - 1) / x^2       in x^2,    |x| <= 0.625
///   erf         erf(x) / x - 1                in x^2,    |x| <= 1
///   log_erfc    log(erfc(x))                  in x - 1,  1 <= x <= erf_highest
///   sin         (sin(r) / r - 1) / r^2        in r^2,    |r| <= 1.02 pi / 4
///   cos         (cos(r) - 1) / r^2            in r^2,    |r| <= 1.02 pi / 4
///
/// These two interpolate at Chebyshev points:
///
///   atan        (atan(u) / u - 1) / u^2       in u^2,    |u| <= tan(pi / 8)
///   asin        (asin(u) / u - 1) / u^2       in u^2,    |u| <= 1 / 2
///
/// `normal_tail` is (x + 4) exp(x^2 / 2) erfc(x / sqrt(2)) / 2 in x / (x + 4). It is exact at 0, and interpolates at
/// Chebyshev points up to where the exponential overflows: x = 14.5 for float, and 39 for double.
///
/// `log2_normal_tail` is log2(erfc(x / sqrt(2)) / 2) up to `normal_tail_limit`. It is exact at 0, and its error may
/// grow as 1 + x^2 / 2, like the effect of rounding x.
///
/// `ln2` and `half_pi` are sums of parts. All but the last part of `ln2` and of `half_pi_short` have so few bits that
/// their multiples are exact without a fused multiply-add, the latter's for arguments up to `sine_limit_short`.
/// exp is zero below `exp_lowest` and infinite at `exp_highest`; erf is 1 at `erf_highest`.
template <class T> struct MathConstants;

template <> struct MathConstants<float> {
  static constexpr std::array exp{4.9999994e-01f, 1.666652e-01f, 4.16684e-02f, 8.368843e-03f, 1.3814357e-03f};
  static constexpr std::array exp2{1.0f, 0.693147f, 0.24022242f, 0.055507336f, 0.009671518f, 0.0013264742f};
  static constexpr std::array expm1{5.0e-01f,      1.6666667e-01f, 4.166636e-02f,
                                    8.333273e-03f, 1.394083e-03f,  1.9914171e-04f};
  static constexpr std::array log{6.6666776e-01f, 3.9977443e-01f, 2.9874593e-01f};
  static constexpr std::array tanh{-3.3333284e-01f, 1.3331491e-01f, -5.3743504e-02f, 2.0650603e-02f, -5.7170615e-03f};
  static constexpr std::array erf{1.2837917e-01f, -3.7612626e-01f, 1.12835854e-01f, -2.6853811e-02f,
                                  5.1883277e-03f, -8.0101937e-04f, 7.853862e-05f};
  static constexpr std::array log_erfc{-1.8496056f,  -2.6389668f,     -8.4311837e-01f, -4.1500676e-02f,
                                       9.89087e-03f, -1.8261481e-03f, 1.8557024e-04f};
  static constexpr std::array normal_tail{2.00000000e+00f, -4.38307654e+00f, 5.23385822e+00f,  -3.19268333e+00f,
                                          3.00324839e-01f, 6.84173442e-01f,  -6.27689969e-03f, -4.50278790e-01f,
                                          2.52572346e-01f, -3.95142096e-02f};
  static constexpr std::array log2_normal_tail{-1.0f,         -1.1511075f,     -0.45918882f,    -0.052543044f,
                                               0.007099949f,  -1.2574303e-04f, -2.1918198e-04f, 5.8999598e-05f,
                                               -7.99645e-06f, 5.844642e-07f,   -1.8239852e-08f};
  static constexpr std::array sin{-1.6666654e-01f, 8.332083e-03f, -1.9504318e-04f};
  static constexpr std::array cos{-5.0e-01f, 4.166662e-02f, -1.388659e-03f, 2.4373974e-05f};
  static constexpr std::array atan{-0.3333333f, 0.1999954f, -0.14263912f, 0.10743263f, -0.064503774f};
  static constexpr std::array asin{0.16666666f, 0.07500094f, 0.044599403f, 0.031100662f, 0.017149238f, 0.033690847f};
  static constexpr std::array ln2{0x1.62e4p-1f, 0x1.7f7d1cp-20f};
  static constexpr std::array half_pi{0x1.921fb6p+0f, -0x1.777a5cp-25f, -0x1.ee59dap-50f};
  static constexpr std::array half_pi_short{0x1.922p+0f, -0x1.2aep-18f, -0x1.deap-31f, 0x1.184698p-44f};
  static constexpr float exp_lowest = -104;
  static constexpr float exp_highest = 88.9f;
  static constexpr float erf_highest = 4;
  static constexpr float normal_tail_limit = 6;
  static constexpr float sine_limit = 0x1p17f;
  static constexpr float sine_limit_short = 0x1p12f;
};

template <> struct MathConstants<double> {
  static constexpr std::array exp{0.5000000000000011,     0.16666666666666408,   0.04166666666652866,
                                  0.00833333333349684,    0.0013888888944122667, 0.00019841269502653006,
                                  2.4801492505290462e-05, 2.755758866954367e-06, 2.763048553255852e-07,
                                  2.499974008602523e-08};
  static constexpr std::array expm1{0.5,
                                    0.16666666666666677,
                                    0.0416666666666667,
                                    0.008333333333321744,
                                    0.0013888888888867015,
                                    0.0001984126988597238,
                                    2.4801587360406235e-05,
                                    2.7557244257349317e-06,
                                    2.7557242779856036e-07,
                                    2.51090516795561e-08,
                                    2.0924460519785008e-09};
  static constexpr std::array log{0.6666666666666735,  0.3999999999940702,  0.2857142874425521, 0.22222198365870047,
                                  0.18183575866208998, 0.15313736727138702, 0.1479926707337414};
  static constexpr std::array tanh{-0.33333333333332876,   0.1333333333326492,    -0.053968253932485166,
                                   0.021869487602039276,   -0.008863221320307497, 0.0035919915794824305,
                                   -0.0014549705222831073, 0.0005863526377132064, -0.0002286335535879975,
                                   7.721953424912006e-05,  -1.610771866347889e-05};
  static constexpr std::array erf{0.12837916709551256,     -0.3761263890318352,     0.11283791670944184,
                                  -0.026866170643111285,   0.0052239776061170935,   -0.0008548325929252699,
                                  0.00012055293575169437,  -1.4924712270802138e-05, 1.6447131209219374e-06,
                                  -1.6206311144941542e-07, 1.3710969713754624e-08,  -7.779449587825871e-10};
  static constexpr std::array log_erfc{-1.8496055099332485,    -2.6389675142347255,     -0.8431072563621703,
                                       -0.04156109796701426,   0.01003382455368464,     -0.0019778972387196397,
                                       0.00023730018951852256, 2.634130994002311e-05,   -2.728645079872443e-05,
                                       9.793611582653789e-06,  -2.2562955996657773e-06, 2.973638485394968e-07,
                                       7.813376238747593e-09,  -1.3829299265614835e-08, 3.198157593805629e-09,
                                       -3.625657564806518e-10, 1.7400563346647172e-11};
  static constexpr std::array normal_tail{2.0,
                                          -4.383076486422922,
                                          5.233847027154096,
                                          -3.1923040535139706,
                                          0.2953956765578303,
                                          0.7160329506869582,
                                          -0.12031695727767884,
                                          -0.21785723933315126,
                                          -0.0020477157498946983,
                                          0.07121797142284031,
                                          0.020467468612565317,
                                          0.005485966046667343,
                                          -0.08600797054130727,
                                          0.1888066771150961,
                                          -0.405758627862373,
                                          0.6903414045452032,
                                          -0.8884298482137166,
                                          0.8742285638145799,
                                          -0.6368248099485324,
                                          0.3236451732333546,
                                          -0.10606646356023261,
                                          0.01967356468472199,
                                          -0.00150999101193603};
  static constexpr std::array sin{-0.16666666666666624,  0.00833333333332004,     -0.00019841269827855352,
                                  2.755731299960453e-06, -2.5050647783694425e-08, 1.5890307919908678e-10};
  static constexpr std::array cos{-0.5,
                                  0.04166666666666644,
                                  -0.0013888888888858454,
                                  2.4801587282171592e-05,
                                  -2.755731259907154e-07,
                                  2.0875514329126314e-09,
                                  -1.1349849249624985e-11};
  static constexpr std::array atan{-0.3333333333333333,  0.1999999999999549,  -0.1428571428466014,  0.11111111014741562,
                                   -0.09090904557214267, 0.0769218270524632,  -0.06664504610032648, 0.05858089538610203,
                                   -0.05085139148706638, 0.03922268882347632, -0.0191659065063043};
  static constexpr std::array asin{
      0.16666666666666669,  0.07499999999998433,   0.04464285714635543,  0.030381944138531247, 0.02237217294214989,
      0.017352392720869973, 0.013971212973552933,  0.011479177415184906, 0.01032281435018578,  0.005457506718640358,
      0.01740087944269402,  -0.014851887071247204, 0.028757851367421566};
  static constexpr std::array ln2{0x1.62e42fefa4p-1, -0x1.8432a1b0e2634p-43};
  static constexpr std::array half_pi{0x1.921fb54442d18p+0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110};
  static constexpr std::array half_pi_short{0x1.921fb58p+0, -0x1.dde974p-27, 0x1.1a626331p-54, 0x1.1701b839a252p-88};
  static constexpr double exp_lowest = -745.2;
  static constexpr double exp_highest = 709.9;
  static constexpr double erf_highest = 6;
  static constexpr double sine_limit = 0x1p30;
  static constexpr double sine_limit_short = 0x1p20;
};

}  // namespace ndtape::detail::cpu
