package store

// GrowthIf returns by how much some changes to rows would grow the state, and takes them back.
func (b *Batch) GrowthIf(change func()) int64 {
	before, overlay, start := *b, b.overlay, b.Mark()
	b.owner = new(owner) // No node that the batch has so far is changed in place.
	change()
	growth := b.GrowthSince(start)
	*b = before
	b.overlay, b.windows = overlay, nil
	return growth
}
