use std::collections::BTreeMap;
use std::{panic, thread};

#[inline(never)]
fn check(n: u64) -> u64 {
    if n % 10 == 0 {
        panic!("round");
    }
    n * n % 97
}

fn tally(count: u64) -> BTreeMap<String, u64> {
    let mut seen = BTreeMap::new();
    for n in 0..count {
        let key = panic::catch_unwind(|| check(n)).map_or("panic".to_string(), |v| format!("{:x}", v % 5));
        *seen.entry(key).or_insert(0) += 1;
    }
    seen
}

fn main() {
    panic::set_hook(Box::new(|_| {}));
    let other = thread::spawn(|| tally(300));
    println!("{:?} {:?}", tally(700), other.join().unwrap());
}
