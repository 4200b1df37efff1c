// Package ranking keeps some of the numbers below a bound in the order of their keys.
package ranking

import "cmp"

// Ranking is a heap in which a number can be found. Of two with one key, the lower goes first.
type Ranking[K cmp.Ordered] struct {
	heap   []entry[K]
	places []int // each number's place in heap, from 1, or 0
}

type entry[K cmp.Ordered] struct {
	key    K
	number int
}

func (e entry[K]) before(other entry[K]) bool {
	return e.key < other.key || e.key == other.key && e.number < other.number
}

// New returns an empty Ranking for the numbers below a bound.
func New[K cmp.Ordered](bound int) Ranking[K] { return Ranking[K]{places: make([]int, bound)} }

// First returns the number with the lowest key, or -1.
func (r *Ranking[K]) First() (number int, key K) {
	if len(r.heap) == 0 {
		return -1, key
	}
	return r.heap[0].number, r.heap[0].key
}

// LowestBeside returns the lowest of a limit and the keys of all numbers but one.
func (r *Ranking[K]) LowestBeside(number int, limit K) K {
	for _, e := range r.heap[:min(len(r.heap), 3)] {
		if e.number != number {
			limit = min(limit, e.key)
		}
	}
	return limit
}

// Set adds a number, or changes its key.
func (r *Ranking[K]) Set(number int, key K) {
	if r.places[number] == 0 {
		r.heap = append(r.heap, entry[K]{})
		r.places[number] = len(r.heap)
	}
	r.settle(r.places[number]-1, entry[K]{key, number})
}

// Remove takes a number out, if it is there.
func (r *Ranking[K]) Remove(number int) {
	at := r.places[number] - 1
	if at < 0 {
		return
	}
	last := r.heap[len(r.heap)-1]
	r.heap, r.places[number] = r.heap[:len(r.heap)-1], 0
	if at < len(r.heap) {
		r.settle(at, last)
	}
}

// settle puts an entry into a vacant place, and moves it up or down to where it belongs.
func (r *Ranking[K]) settle(at int, e entry[K]) {
	for parent := (at - 1) / 2; at > 0 && e.before(r.heap[parent]); parent = (at - 1) / 2 {
		r.put(at, r.heap[parent])
		at = parent
	}
	for child := 2*at + 1; child < len(r.heap); child = 2*at + 1 {
		if child+1 < len(r.heap) && r.heap[child+1].before(r.heap[child]) {
			child++
		}
		if !r.heap[child].before(e) {
			break
		}
		r.put(at, r.heap[child])
		at = child
	}
	r.put(at, e)
}

func (r *Ranking[K]) put(at int, e entry[K]) { r.heap[at], r.places[e.number] = e, at+1 }
