//! An ordered map that needs no allocator: a treap, in a mapping that grows.

use crate::preload::hooks::seccomp;
use crate::preload::memory;
use crate::syscall;
use crate::wire::hash;

/// Nodes are named by their places, of which 0 stands for none.
type Link = u32;

#[derive(Clone, Copy)]
struct Node<V> {
    key: u64,
    priority: u32,
    /// A free node's left is the next free one.
    left: Link,
    right: Link,
    value: V,
}

/// All zero is an empty map.
pub struct Map<V> {
    nodes: *mut Node<V>,
    room: u32,
    used: u32,
    root: Link,
    free: Link,
    length: u64,
}

impl<V: Copy> Map<V> {
    fn node(&mut self, link: Link) -> &mut Node<V> {
        // SAFETY: links other than 0, which is never passed, come from `insert`, which has written their nodes.
        unsafe { &mut *self.nodes.add(link as usize) }
    }

    pub fn len(&self) -> u64 {
        self.length
    }

    /// The entries nearest to `key`, at or below it and at or above it.
    fn around(&mut self, key: u64) -> [Link; 2] {
        let (mut link, mut found) = (self.root, [0; 2]);
        while link != 0 {
            let node = self.node(link);
            (found, link) = match node.key.cmp(&key) {
                core::cmp::Ordering::Less => ([link, found[1]], node.right),
                core::cmp::Ordering::Equal => ([link; 2], 0),
                core::cmp::Ordering::Greater => ([found[0], link], node.left),
            };
        }
        found
    }

    fn entry(&mut self, link: Link) -> Option<(u64, &mut V)> {
        (link != 0).then(|| self.node(link)).map(|node| (node.key, &mut node.value))
    }

    pub fn at_or_below(&mut self, key: u64) -> Option<(u64, &mut V)> {
        let [link, _] = self.around(key);
        self.entry(link)
    }

    pub fn at_or_above(&mut self, key: u64) -> Option<(u64, &mut V)> {
        let [_, link] = self.around(key);
        self.entry(link)
    }

    pub fn get(&mut self, key: u64) -> Option<&mut V> {
        self.at_or_below(key).filter(|(found, _)| *found == key).map(|(_, value)| value)
    }

    /// Fails for lack of memory.
    pub fn insert(&mut self, key: u64, value: V) -> Option<()> {
        self.remove(key);
        let link = self.spare()?;
        let priority = (hash(&link.to_le_bytes()) >> 16) as u32;
        // SAFETY: the place is within the mapping.
        unsafe { self.nodes.add(link as usize).write(Node { key, priority, left: 0, right: 0, value }) };
        let (below, above) = self.split(self.root, key);
        let below = self.merge(below, link);
        (self.root, self.length) = (self.merge(below, above), self.length + 1);
        Some(())
    }

    pub fn remove(&mut self, key: u64) -> Option<V> {
        let value = *self.get(key)?;
        (self.root, self.length) = (self.without(self.root, key), self.length - 1);
        Some(value)
    }

    fn spare(&mut self) -> Option<Link> {
        let link = self.free;
        if link != 0 {
            self.free = self.node(link).left;
            return Some(link);
        }
        if self.used + 1 >= self.room {
            let room = self.room.checked_mul(2).filter(|_| !seccomp::is_confined())?.max(256);
            let [old, new] = [self.room, room].map(|count| count as usize * size_of::<Node<V>>());
            // SAFETY: the mapping is this map's own, and no reference into it is alive.
            let grow = || unsafe { syscall!(SYS_mremap, self.nodes, old, new, libc::MREMAP_MAYMOVE) }.ok();
            (self.nodes, self.room) = (if old == 0 { memory::map(new) } else { grow() }? as _, room);
        }
        self.used += 1;
        Some(self.used)
    }

    /// `key` is in the tree.
    fn without(&mut self, tree: Link, key: u64) -> Link {
        let Node { key: here, left, right, .. } = *self.node(tree);
        if key == here {
            self.node(tree).left = core::mem::replace(&mut self.free, tree);
            return self.merge(left, right);
        } else if key < here {
            self.node(tree).left = self.without(left, key);
        } else {
            self.node(tree).right = self.without(right, key);
        }
        tree
    }

    /// Into the keys below `key`, and the rest.
    fn split(&mut self, tree: Link, key: u64) -> (Link, Link) {
        if tree == 0 {
            return (0, 0);
        }
        let Node { key: here, left, right, .. } = *self.node(tree);
        let (below, above) = self.split(if here < key { right } else { left }, key);
        if here < key {
            self.node(tree).right = below;
            (tree, above)
        } else {
            self.node(tree).left = above;
            (below, tree)
        }
    }

    fn merge(&mut self, below: Link, above: Link) -> Link {
        if below == 0 || above == 0 {
            below | above
        } else if self.node(below).priority > self.node(above).priority {
            let right = self.node(below).right;
            self.node(below).right = self.merge(right, above);
            below
        } else {
            let left = self.node(above).left;
            self.node(above).left = self.merge(below, left);
            above
        }
    }
}
