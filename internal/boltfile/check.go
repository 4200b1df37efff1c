package boltfile

import (
	"bytes"
	"fmt"
	"io"
)

// Check returns the first damage that it finds in a file of the given size, which nothing may
// write meanwhile.
//
// It checks the meta page that bbolt would pick, the file's length, the freelist, the root bucket,
// and each top-level bucket's branch pages and first and last leaf. Where deep is true of a
// bucket's name it also checks every leaf and nested bucket. A nil deep is true of none.
func Check(r io.ReaderAt, size int64, deep func(bucket string) bool) error {
	version, err := LatestVersion(r, size)
	if err != nil {
		return err
	}
	_, err = version.Check(deep, "")
	return err
}

// Version is a file as one transaction left it. It can be read while later ones are written,
// for as long as a read transaction keeps bbolt from using its pages again.
type Version struct {
	file file
	meta meta
}

// LatestVersion returns the version that bbolt would pick.
func LatestVersion(r io.ReaderAt, size int64) (Version, error) {
	m, err := file{r, size}.current()
	if err != nil {
		return Version{}, err
	}
	if size < m.size() {
		return Version{}, damaged(uint64(size/pageSize), "file is cut to %d bytes of %d", size, m.size())
	}
	return Version{file{r, m.size()}, m}, nil
}

// Check is [Check] for this version. It also returns the leaves of the bucket
// named list, in order, so that they can be checked when they are needed.
func (v Version) Check(deep func(bucket string) bool, list string) ([]Leaf, error) {
	owned, err := v.file.freelist(v.meta)
	if err != nil {
		return nil, err
	}
	c := checker{v.file, owned}
	var leaves []Leaf
	root := tree{checker: c, everyLeaf: true, visit: func(leaf *page, depth int) error {
		for i := range leaf.count {
			name := string(leaf.key(i))
			t := c.treeOf(deep != nil && deep(name))
			t.listing = name == list
			if err := t.checkBucket(leaf, i, depth); err != nil {
				return inBucket(name, err)
			}
			if t.listing {
				leaves = t.leaves
			}
		}
		return nil
	}}
	err = root.check(place{id: v.meta.root})
	return leaves, err
}

// FreeRuns returns the lengths of the runs of adjacent free pages, which bbolt does not tell.
// It looks at no more than the first limit pages of the freelist.
func (v Version) FreeRuns(limit int) ([]int, error) {
	ids, _, err := v.file.freelistEntries(v.meta, uint64(limit))
	var runs []int
	for previous := uint64(0); len(ids) > 0; ids = ids[8:] {
		id := native.Uint64(ids)
		if id != previous+1 || runs == nil {
			runs = append(runs, 0)
		}
		runs[len(runs)-1]++
		previous = id
	}
	return runs, err
}

// Leaf is a leaf page as its ancestors describe it.
// There may be very many, so each only points into its parent.
type Leaf struct {
	parent *branch
	index  int
}

// branch is a page and its place. For a leaf that is its bucket's root, it is only that place.
type branch struct {
	at   place
	page *page
}

func (l Leaf) place() place {
	if l.parent.page == nil {
		return l.parent.at
	}
	return l.parent.at.child(l.parent.page, l.index)
}

// Limit returns a key above all of the leaf's, or nil for the last leaf of its bucket.
func (l Leaf) Limit() []byte {
	if p := l.parent.page; p != nil && l.index+1 < p.count {
		return p.key(l.index + 1)
	}
	return l.parent.at.limit
}

// CheckLeaf checks a leaf of plain values that has not been written since, and visits its entries.
func (v Version) CheckLeaf(l Leaf, visit func(key, value []byte) error) error {
	p, err := checker{v.file, pageSet{}}.load(l.place())
	if err != nil {
		return err
	}
	if !p.isLeaf() {
		return damaged(p.id, "leaves are at different depths")
	}
	size, _ := p.measure() // load has checked it.
	if err := v.file.extend(p, size); err != nil {
		return err
	}
	for i := range p.count {
		if p.isBucket(i) {
			return damaged(p.id, "element %d should not be a bucket", i)
		}
		if err := visit(p.key(i), p.value(i)); err != nil {
			return err
		}
	}
	return nil
}

// ValueAt returns where in the file the value of a bucket's only entry starts.
func ValueAt(root uint64, key []byte) int64 {
	return int64(root)*pageSize + headerSize + elementSize + int64(len(key))
}

func inBucket(name string, err error) error {
	return fmt.Errorf("%w (bucket %.40q)", err, name)
}

// place is what a page's ancestors say of it.
type place struct {
	id    uint64
	depth int
	first []byte // It is the page's first key, or nil for a root.
	limit []byte // It is above all the page's keys, or nil on the right edge.
}

func (at place) child(branch *page, i int) place {
	child := place{branch.child(i), at.depth + 1, branch.key(i), at.limit}
	if i+1 < branch.count {
		child.limit = branch.key(i + 1)
	}
	return child
}

func (at place) checkLimit(p *page) error {
	if at.limit != nil && p.count > 0 && bytes.Compare(p.key(p.count-1), at.limit) >= 0 {
		return damaged(p.id, "last key belongs to a later page")
	}
	return nil
}

type checker struct {
	file
	owned pageSet
}

// load reads a page, checks it against its place, and claims it. bbolt finds a page in its parent
// by the page's first key, so the two must be equal and not merely in order.
func (c checker) load(at place) (*page, error) {
	if at.depth > maxDepth {
		return nil, damaged(at.id, "more than %d levels deep", maxDepth)
	}
	p, err := c.page(at.id)
	switch {
	case err != nil:
		return nil, err
	case at.first != nil && (p.count == 0 || !bytes.Equal(p.key(0), at.first)):
		return nil, damaged(p.id, "first key is not the one in its parent")
	}
	if err := at.checkLimit(p); err != nil {
		return nil, err
	}
	return p, c.owned.claim(p.id, p.span)
}

// bucket checks the bucket in element i of a leaf at the given depth.
func (c checker) bucket(leaf *page, i, depth int, deep bool) error {
	return c.treeOf(deep).checkBucket(leaf, i, depth)
}

func (c checker) treeOf(deep bool) *tree {
	t := &tree{checker: c, everyLeaf: deep}
	if deep {
		t.visit = c.nested
	}
	return t
}

func (t *tree) checkBucket(leaf *page, i, depth int) error {
	root, err := leaf.bucket(i)
	if err != nil || root == 0 {
		return err
	}
	at := place{id: root, depth: depth + 1}
	err = t.check(at)
	if t.listing && t.leafDepth == at.depth {
		t.leaves = []Leaf{{parent: &branch{at: at}}}
	}
	return err
}

func (c checker) nested(leaf *page, depth int) error {
	for i := range leaf.count {
		if leaf.isBucket(i) {
			if err := c.bucket(leaf, i, depth, true); err != nil {
				return err
			}
		}
	}
	return nil
}

// tree checks one bucket. All its leaves are as deep as the first, which is how the others are
// known for leaves without being read.
type tree struct {
	checker
	everyLeaf bool
	visit     func(leaf *page, depth int) error // It may be nil.
	leafDepth int                               // It is 0 until a leaf is seen.
	listing   bool
	leaves    []Leaf
}

func (t *tree) check(at place) error {
	atLeaves := t.leafDepth != 0 && at.depth == t.leafDepth
	if atLeaves && !t.everyLeaf && at.limit != nil {
		if err := t.checkRange(at.id); err != nil {
			return err
		}
		return t.owned.claim(at.id, 1)
	}
	p, err := t.load(at)
	switch {
	case err != nil:
		return err
	case t.leafDepth != 0 && p.isLeaf() != atLeaves:
		return damaged(p.id, "leaves are at different depths")
	case p.isLeaf():
		t.leafDepth = at.depth
		if t.visit == nil {
			return nil
		}
		return t.visit(p, at.depth)
	}
	for i := range p.count {
		if err := t.check(at.child(p, i)); err != nil {
			return err
		}
	}
	if t.listing && t.leafDepth == at.depth+1 {
		parent := &branch{at, p}
		for i := range p.count {
			t.leaves = append(t.leaves, Leaf{parent, i})
		}
	}
	return nil
}
