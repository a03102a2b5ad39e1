// Matches on enums, which Rust compiles to tables with no check of the index.
use std::hint::black_box as keep;

pub enum Op { Add(u64), Mul(u64), Shift(u8), Not, Swap, Halve }

#[no_mangle]
#[inline(never)]
pub fn table_match(ops: &[Op], mut x: u64) -> u64 {
    for op in ops {
        x = match op {
            Op::Add(n) => x + keep(*n),
            Op::Mul(n) => x * keep(*n),
            Op::Shift(n) => x << keep(*n),
            Op::Not => !keep(x),
            Op::Swap => keep(x).swap_bytes(),
            Op::Halve => keep(x) / 2,
        }
    }
    x
}
