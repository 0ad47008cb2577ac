// The little of <type_traits> that kernels use. Their compilers have no standard headers.
#pragma once

namespace halofuse {

template <bool Condition, class Then, class Else>
struct Choice {
  using Type = Then;
};
template <class Then, class Else>
struct Choice<false, Then, Else> {
  using Type = Else;
};

template <bool Condition, class Then, class Else>
using Conditional = typename Choice<Condition, Then, Else>::Type;

#if !defined(__METAL_VERSION__)
template <class A, class B>
constexpr bool kIsSame = false;
template <class A>
constexpr bool kIsSame<A, A> = true;
#endif

}  // namespace halofuse
