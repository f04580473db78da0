//! Operators for a level's values, so that code which builds a formula reads like it.

/// Gives `$value`, a `Copy` type with a lifetime, Rust's operators and a method for each common op.
///
/// The type supplies `apply(ScalarOp, &[Self])`, `dtype(self)` and `constant(self, Scalar)`. An `f64` or an
/// `$integer` may then stand beside a value, and takes its type.
#[macro_export]
macro_rules! notation {
    ($value:ident, $integer:ty) => {
        /// A value, or a number that can stand beside one.
        pub trait Operand<'a>: Copy {
            fn beside(self, other: $value<'a>) -> $value<'a>;
        }

        const _: () = {
            use $crate::DType;
            use $crate::scalar::{Comparison, Scalar, ScalarOp};

            impl<'a> Operand<'a> for $value<'a> {
                fn beside(self, _: Self) -> Self {
                    self
                }
            }

            impl<'a> Operand<'a> for f64 {
                fn beside(self, other: $value<'a>) -> $value<'a> {
                    other.constant(Scalar::float(other.dtype(), self))
                }
            }

            /// Wraps to an integer type.
            impl<'a> Operand<'a> for $integer {
                fn beside(self, other: $value<'a>) -> $value<'a> {
                    other.constant(Scalar::int(other.dtype(), self.into()))
                }
            }

            impl<'a> $value<'a> {
                pub fn unary(self, op: ScalarOp) -> Self {
                    Self::apply(op, &[self])
                }

                pub fn binary(self, op: ScalarOp, other: impl Operand<'a>) -> Self {
                    Self::apply(op, &[self, other.beside(self)])
                }

                /// This value, but `other` where `condition` holds.
                pub fn unless(self, condition: Self, other: impl Operand<'a>) -> Self {
                    Self::apply(ScalarOp::Select, &[condition, other.beside(self), self])
                }

                pub fn abs(self) -> Self {
                    self.unary(ScalarOp::Abs)
                }

                pub fn convert(self, to: DType) -> Self {
                    self.unary(ScalarOp::Convert(to))
                }

                pub fn bitcast(self, to: DType) -> Self {
                    self.unary(ScalarOp::Bitcast(to))
                }
            }

            $crate::notation!(@compare $value: eq Eq, ne Ne, lt Lt, le Le, gt Gt, ge Ge);
            $crate::notation!(@unary $value: Neg neg, Not not);
            $crate::notation!(@binary $value: Add add Add, Sub sub Sub, Mul mul Mul, Div div Div);
            $crate::notation!(@binary $value: BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor);
            $crate::notation!(@binary $value: Shl shl Shl, Shr shr ShrLogical);
        };
    };
    (@compare $value:ident: $($method:ident $how:ident),*) => {
        impl<'a> $value<'a> {$(
            pub fn $method(self, other: impl Operand<'a>) -> Self {
                self.binary(ScalarOp::Compare(Comparison::$how), other)
            }
        )*}
    };
    (@unary $value:ident: $($operator:ident $method:ident),*) => {$(
        impl std::ops::$operator for $value<'_> {
            type Output = Self;

            fn $method(self) -> Self {
                self.unary(ScalarOp::$operator)
            }
        }
    )*};
    (@binary $value:ident: $($operator:ident $method:ident $op:ident),*) => {$(
        impl<'a, T: Operand<'a>> std::ops::$operator<T> for $value<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(ScalarOp::$op, other)
            }
        }

        impl<'a> std::ops::$operator<$value<'a>> for f64 {
            type Output = $value<'a>;

            fn $method(self, other: $value<'a>) -> $value<'a> {
                self.beside(other).binary(ScalarOp::$op, other)
            }
        }
    )*};
}
