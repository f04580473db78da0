//! A stable sort whose code its callers share. The library's takes some kilobytes for each key, which a page downloads.
//! `collect` into a B-tree sorts too, and so costs as much.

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

/// Each of the items once, in order.
pub fn distinct<T: Ord + Clone>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let items = Vec::from_iter(items);
    let order = positions(items.len(), &|x, y| items[x].cmp(&items[y]));
    let mut sorted = Vec::from_iter(order.into_iter().map(|position| items[position].clone()));
    sorted.dedup();
    sorted
}

/// A B-tree into which the items are inserted one by one.
pub fn tree<T, Tree: Default + Extend<T>>(items: impl IntoIterator<Item = T>) -> Tree {
    let mut tree = Tree::default();
    tree.extend(items);
    tree
}

#[inline(never)]
fn positions(count: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<usize> {
    let mut positions: Vec<usize> = (0..count).collect();
    positions.sort_by(|&x, &y| compare(x, y));
    positions
}
