package store

import "bytes"

// Batch is the writes of one commit, and a snapshot that sees them. It belongs
// to the function that Write runs.
type Batch struct {
	*Snapshot
	store  *Store
	owner  *owner
	writes []write
	size   overlaySize
	packer *packer

	base     *node // the overlay before it
	appended int64 // the bytes of its records
	largest  int64 // the largest of them
	rowPages int64 // the room that the rows which it puts may take
	earliest map[int64]int64

	mustCommit, mustFold bool
}

// Fold has Write put the batch, and all that is in the journal, into bbolt before it returns.
func (b *Batch) Fold() { b.mustFold = true }

// ForceCommit has the head stored even if nothing else is written.
func (b *Batch) ForceCommit() { b.mustCommit = true }

// Folds reports whether the batch, as it stands, goes to bbolt, in line or in the background.
// Only such a batch frees pages, and it is the cheap place for work that rewrites many.
func (b *Batch) Folds() bool {
	if b.IsBesideFold() { // If it only lacks room in the journal, that fold will make some.
		return b.mustFold || frameSize(b.sizeSoFar()) > maxFrame
	}
	return b.store.routeOf(b) != asFrame
}

// IsBesideFold reports whether a fold is under way, so that the batch may not replace chunks. See Store.AwaitFold.
func (b *Batch) IsBesideFold() bool { return b.store.folding != nil }

// HasRoom reports whether work that can wait may add more to the batch.
func (b *Batch) HasRoom() bool { return b.HasRoomFor(0) }

// HasRoomFor is HasRoom for some more bytes.
func (b *Batch) HasRoomFor(bytes int64) bool {
	size := b.sizeSoFar()
	return bytes+size.inPages()+b.store.rewritten(size.rows+b.store.unfolded.rows) < b.store.Spare()
}

// Mark is how far a batch had come at some moment.
type Mark struct {
	Appended, Rows int64
	writes         int
}

// Mark returns how far the batch has come.
func (b *Batch) Mark() Mark { return Mark{b.appended, b.size.rows, len(b.writes)} }

// Added returns the room that the batch's records and rows take, that of a page
// for each of its rows, and the size of its largest record.
func (b *Batch) Added() (bytes, rewritten, largest int64) {
	return b.appended + b.rowPages, b.size.rows * pageSize, b.largest
}

// GrowthSince returns the bytes that the batch has added since a mark, less those of the
// rows that it has replaced or deleted. It looks each of them up.
func (b *Batch) GrowthSince(m Mark) int64 {
	latest := map[string][]byte{}
	for _, w := range b.writes[m.writes:] {
		if w.table == tableState {
			latest[string(w.key)] = w.payload()
		}
	}
	growth, before := b.appended-m.Appended, Snapshot{file: b.file, tx: b.tx, overlay: b.base}
	sizeOf := func(key string, payload []byte) int64 {
		return bit(payload != nil) * int64(len(key)+len(payload)+checksumSize+entryOverhead)
	}
	for key, payload := range latest {
		growth += sizeOf(key, payload) - sizeOf(key, before.get(tableState, []byte(key)))
	}
	return growth
}

// Unfolded returns the bytes of the batch and of all the commits since the last fold began.
func (b *Batch) Unfolded() int64 { return b.store.sinceLastFold().bytes() + b.size.bytes() }

func (b *Batch) sizeSoFar() overlaySize {
	size := b.size
	size.logBytes += b.packer.openSize()
	return size
}

func (b *Batch) isEmpty() bool {
	return len(b.writes) == 0 && !b.mustCommit && (!b.mustFold || b.store.journal.isEmpty())
}

// put takes over key and payload.
func (b *Batch) put(table table, key, payload []byte) {
	b.set(write{table, key, seal(table, key, payload)})
}

// putIfChanged spares a commit that would store only what is there.
func (b *Batch) putIfChanged(table table, key, payload []byte) {
	if old := b.get(table, key); old == nil || !bytes.Equal(old, payload) {
		b.put(table, key, payload)
	}
}

// delete takes over key.
func (b *Batch) delete(table table, key []byte) { b.set(write{table, key, nil}) }

func (b *Batch) set(w write) {
	if len(b.writes) == 0 {
		b.base = b.overlay
	}
	b.overlay = b.overlay.with(&w, b.owner)
	b.writes = append(b.writes, w)
	b.size.count(&w)
	switch w.table {
	case tableState:
		b.windows = nil
		b.rowPages += w.inPages()
	case tableLog:
		b.chunk = Chunk{}
	case tableMeta:
		b.mustFold = true // Open reads that bucket before the journal.
	default:
	}
}

// keepChunks moves the batch's chunks out of the arena, which the next batch overwrites.
func (b *Batch) keepChunks() {
	for _, w := range b.writes {
		if w.table == tableLog {
			b.overlay.find(tableLog, w.key).value = bytes.Clone(w.value)
		}
	}
}

// inPages returns the room that a row may take. Those of the application's values are
// large or come in key order, so they fill their leaves.
func (w *write) inPages() int64 {
	switch size := int64(len(w.key)+len(w.value)) + entryOverhead; {
	case w.value == nil:
		return 0
	case w.key[0] == kindValue || w.key[0] == kindValuePiece:
		return size
	default:
		return RowsFill * size
	}
}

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
