//! The formats of floats of 8 bits or fewer, and their codes.

/// A sign, an exponent and a mantissa, with subnormals as in IEEE 754.
#[derive(Debug, PartialEq, Eq)]
pub struct Minifloat {
    pub name: &'static str,
    pub exponent_bits: u32,
    /// With none, the type holds only positive powers of two: it has no sign, no zero and no subnormals.
    pub mantissa_bits: u32,
    pub bias: i32,
    pub specials: Specials,
}

/// The codes that are not finite numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Specials {
    /// The greatest exponent is for infinities and NaNs.
    Ieee,
    /// A magnitude of all ones is NaN.
    NanLast,
    /// What would be -0 is NaN.
    NanForNegativeZero,
    None,
}

pub(crate) static MINIFLOATS: [Minifloat; 11] = {
    const fn format(name: &'static str, exponent: u32, mantissa: u32, bias: i32, specials: Specials) -> Minifloat {
        Minifloat { name, exponent_bits: exponent, mantissa_bits: mantissa, bias, specials }
    }
    [
        format("f4E2M1FN", 2, 1, 1, Specials::None),
        format("f6E2M3FN", 2, 3, 1, Specials::None),
        format("f6E3M2FN", 3, 2, 3, Specials::None),
        format("f8E3M4", 3, 4, 3, Specials::Ieee),
        format("f8E4M3", 4, 3, 7, Specials::Ieee),
        format("f8E4M3FN", 4, 3, 7, Specials::NanLast),
        format("f8E4M3FNUZ", 4, 3, 8, Specials::NanForNegativeZero),
        format("f8E4M3B11FNUZ", 4, 3, 11, Specials::NanForNegativeZero),
        format("f8E5M2", 5, 2, 15, Specials::Ieee),
        format("f8E5M2FNUZ", 5, 2, 16, Specials::NanForNegativeZero),
        format("f8E8M0FNU", 8, 0, 127, Specials::NanLast),
    ]
};

impl Minifloat {
    pub fn bits(&self) -> u32 {
        u32::from(self.mantissa_bits > 0) + self.exponent_bits + self.mantissa_bits
    }

    /// The bits of the exponent and the mantissa.
    pub fn magnitude_mask(&self) -> u8 {
        u8::MAX >> (8 - self.exponent_bits - self.mantissa_bits)
    }

    /// Zero if there is none.
    pub fn sign_bit(&self) -> u8 {
        self.magnitude_mask().wrapping_add(1)
    }

    /// The code of the greatest finite value.
    pub fn greatest(&self) -> u8 {
        self.magnitude_mask()
            - match self.specials {
                Specials::Ieee => 1 << self.mantissa_bits,
                Specials::NanLast => 1,
                Specials::NanForNegativeZero | Specials::None => 0,
            }
    }

    /// The magnitude that a value past the greatest becomes: infinity, or else NaN, or else the greatest.
    pub fn overflow(&self) -> u8 {
        self.greatest() + u8::from(self.specials != Specials::None)
    }

    /// The code that NaN becomes, which is -0 if the type has none.
    pub fn nan(&self) -> u8 {
        match self.specials {
            Specials::Ieee => self.overflow() | 1 << (self.mantissa_bits - 1),
            Specials::NanLast => self.magnitude_mask(),
            Specials::NanForNegativeZero | Specials::None => self.sign_bit(),
        }
    }

    /// What a magnitude would be worth if none were special.
    fn size(&self, magnitude: u32) -> f64 {
        let (exponent, one) = (magnitude >> self.mantissa_bits, 1 << self.mantissa_bits);
        let is_subnormal = exponent == 0 && self.mantissa_bits > 0;
        let (exponent, significand) = if is_subnormal { (1, magnitude) } else { (exponent, one + magnitude % one) };
        let scale = exponent as i32 - self.bias - self.mantissa_bits as i32;
        f64::from(significand) * f64::from_bits(((1023 + scale) as u64) << 52)
    }

    pub fn decode(&self, code: u8) -> f64 {
        let magnitude = code & self.magnitude_mask();
        let size = match self.specials {
            Specials::NanForNegativeZero if code == self.nan() => f64::NAN,
            Specials::Ieee if magnitude == self.overflow() => f64::INFINITY,
            _ if magnitude > self.greatest() => f64::NAN,
            _ => self.size(magnitude.into()),
        };
        if code & self.sign_bit() == 0 { size } else { -size }
    }

    /// Rounds to the nearest value, and a tie to the even significand.
    pub fn encode(&self, value: f64) -> u8 {
        if value.is_nan() || self.mantissa_bits == 0 && value <= 0.0 {
            return self.nan();
        }
        let stops = |&magnitude: &u8| {
            let middle = (self.size(magnitude.into()) + self.size(u32::from(magnitude) + 1)) / 2.0;
            value.abs() < middle || value.abs() == middle && magnitude % 2 == 0 && self.mantissa_bits > 0
        };
        let magnitude = (0..=self.greatest()).find(stops).unwrap_or(self.overflow());
        let has_sign = magnitude != 0 || self.specials != Specials::NanForNegativeZero;
        if value.is_sign_negative() && has_sign { magnitude | self.sign_bit() } else { magnitude }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn minifloats_have_their_published_ranges_and_keep_their_codes() {
        let greatest = [6.0, 7.5, 28.0, 15.5, 240.0, 448.0, 240.0, 30.0, 57344.0, 57344.0, 2f64.powi(127)];
        for (format, greatest) in MINIFLOATS.iter().zip(greatest) {
            assert_eq!(format.decode(format.greatest()), greatest, "{}", format.name);
            for code in (0..=u8::MAX >> (8 - format.bits())).filter(|&code| !format.decode(code).is_nan()) {
                assert_eq!(format.encode(format.decode(code)), code, "{}", format.name);
            }
        }
    }
}
