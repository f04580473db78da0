//! A stable sort whose code its callers share. The library's takes some kilobytes for each key, which a page downloads.

use std::cmp::Ordering;

pub trait Order<T> {
    fn order_by<K: Ord>(&mut self, key: impl Fn(&T) -> K);
}

impl<T: Clone> Order<T> for [T] {
    fn order_by<K: Ord>(&mut self, key: impl Fn(&T) -> K) {
        let old = self.to_vec();
        let positions = positions(old.len(), &|x, y| key(&old[x]).cmp(&key(&old[y])));
        self.iter_mut().zip(positions).for_each(|(item, position)| *item = old[position].clone());
    }
}

#[inline(never)]
fn positions(count: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<usize> {
    let mut positions: Vec<usize> = (0..count).collect();
    positions.sort_by(|&x, &y| compare(x, y));
    positions
}
