//! What the binary operators make of two values.

use std::sync::Arc;

use super::distributions::trimmed;
use super::vector::Value;
use crate::error::Result;
use crate::histogram::Histogram;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Power,
    Atan2,
    Equal,
    Unequal,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    KeepBelow,
    KeepAbove,
}

#[derive(Clone, Copy, Debug)]
pub struct Operation {
    operator: Operator,
    returns_bool: bool,
}

/// Two histograms, one exponential and one custom, were to be added or subtracted.
pub struct MixedSchemas;

impl Operation {
    pub fn new(symbol: &str, returns_bool: bool) -> Result<Self> {
        let operator = match symbol {
            "+" => Operator::Add,
            "-" => Operator::Subtract,
            "*" => Operator::Multiply,
            "/" => Operator::Divide,
            "%" => Operator::Remainder,
            "^" => Operator::Power,
            "atan2" => Operator::Atan2,
            "==" => Operator::Equal,
            "!=" => Operator::Unequal,
            "<" => Operator::Less,
            "<=" => Operator::LessOrEqual,
            ">" => Operator::Greater,
            ">=" => Operator::GreaterOrEqual,
            "</" => Operator::KeepBelow,
            ">/" => Operator::KeepAbove,
            _ => return Err(super::unknown(symbol)),
        };
        Ok(Self { operator, returns_bool })
    }

    /// Whether the result is some of the operand, and so keeps its name.
    pub fn filters(self) -> bool {
        use Operator::{Add, Atan2, Divide, Multiply, Power, Remainder, Subtract};
        !self.returns_bool
            && !matches!(self.operator, Add | Subtract | Multiply | Divide | Remainder | Power | Atan2)
    }

    /// Gives nothing where a comparison fails, or where the operator is not defined for such values.
    /// A comparison that holds gives `left`.
    #[inline]
    pub fn apply(self, left: Value, right: Value) -> std::result::Result<Option<Value>, MixedSchemas> {
        match (left, right) {
            (Value::Float(left), Value::Float(right)) => Ok(self.on_floats(left, right).map(Value::Float)),
            (left, right) => self.on_histograms(left, right),
        }
    }

    #[inline(always)]
    pub fn on_floats(self, left: f64, right: f64) -> Option<f64> {
        let compared = |holds| self.compared(holds, left);
        let result = match self.operator {
            Operator::Add => left + right,
            Operator::Subtract => left - right,
            Operator::Multiply => left * right,
            Operator::Divide => left / right,
            Operator::Remainder => left % right,
            Operator::Power => left.powf(right),
            Operator::Atan2 => left.atan2(right),
            Operator::Equal => return compared(left == right),
            Operator::Unequal => return compared(left != right),
            Operator::Less => return compared(left < right),
            Operator::LessOrEqual => return compared(left <= right),
            Operator::Greater => return compared(left > right),
            Operator::GreaterOrEqual => return compared(left >= right),
            Operator::KeepBelow | Operator::KeepAbove => return None,
        };
        Some(result)
    }

    fn on_histograms(self, left: Value, right: Value) -> std::result::Result<Option<Value>, MixedSchemas> {
        use Value::{Float, Histogram as Native};
        let owned = Arc::<Histogram>::unwrap_or_clone;
        let result = match (left, self.operator, right) {
            (Native(left), Operator::Add, Native(right)) => owned(left).plus(&right).ok_or(MixedSchemas)?,
            (Native(left), Operator::Subtract, Native(right)) => {
                owned(left).minus(&right).ok_or(MixedSchemas)?
            }
            (Native(histogram), Operator::Multiply, Float(factor))
            | (Float(factor), Operator::Multiply, Native(histogram)) => owned(histogram).times(factor),
            (Native(histogram), Operator::Divide, Float(divisor)) => owned(histogram).divided_by(divisor),
            (Native(histogram), Operator::KeepBelow, Float(limit)) => trimmed(&histogram, limit, true),
            (Native(histogram), Operator::KeepAbove, Float(limit)) => trimmed(&histogram, limit, false),
            (Native(left), Operator::Equal | Operator::Unequal, Native(right)) => {
                return Ok(self.compared(
                    left.has_same_data(&right) == (self.operator == Operator::Equal),
                    Native(left),
                ));
            }
            _ => return Ok(None),
        };
        Ok(Some(result.into()))
    }

    #[inline]
    fn compared<T: From<f64>>(self, holds: bool, left: T) -> Option<T> {
        if self.returns_bool { Some(f64::from(holds).into()) } else { holds.then_some(left) }
    }
}
