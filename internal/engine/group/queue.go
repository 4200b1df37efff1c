package group

import (
	"cmp"
	"container/heap"
)

// queue is a min-heap of slots. A slot is in one queue at most.
type queue struct {
	slots []*slot
	byDue bool
}

func byOffset(a, b *slot) int { return cmp.Compare(a.Offset, b.Offset) }

func (q *queue) add(m *slot)    { heap.Push(q, m) }
func (q *queue) remove(m *slot) { heap.Remove(q, m.heapAt) }

func (q *queue) first() *slot {
	if len(q.slots) == 0 {
		return nil
	}
	return q.slots[0]
}

func (q *queue) firstDue() int64 {
	if m := q.first(); m != nil {
		return m.Due
	}
	return Never
}

func (q *queue) Len() int { return len(q.slots) }

func (q *queue) Less(i, j int) bool {
	a, b := q.slots[i], q.slots[j]
	if q.byDue && a.Due != b.Due {
		return a.Due < b.Due
	}
	return a.Offset < b.Offset
}

func (q *queue) Swap(i, j int) {
	q.slots[i], q.slots[j] = q.slots[j], q.slots[i]
	q.slots[i].heapAt, q.slots[j].heapAt = i, j
}

func (q *queue) Push(x any) {
	m := x.(*slot)
	m.heapAt = len(q.slots)
	q.slots = append(q.slots, m)
}

func (q *queue) Pop() any {
	last := len(q.slots) - 1
	m := q.slots[last]
	q.slots[last] = nil
	q.slots = q.slots[:last]
	return m
}
