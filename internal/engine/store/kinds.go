package store

// These are the kinds of row in the state table. docs/format.md lists what follows each in a key.
const (
	kindValuePiece   = 'A'
	kindFiredCopy    = 'F'
	kindGarbage      = 'L'
	kindNotes        = 'N'
	kindLastTick     = 'P'
	kindRemains      = 'R'
	kindStretch      = 'S'
	kindArrivals     = 'T'
	kindSaved        = 'V'
	kindWithdrawal   = 'W'
	kindGap          = 'X'
	kindValue        = 'a'
	kindDamaged      = 'b'
	kindCounts       = 'c'
	kindDue          = 'd'
	kindFired        = 'f'
	kindSubscription = 'g'
	kindRemovedAhead = 'h'
	kindRuns         = 'k'
	kindRecheck      = 'l'
	kindName         = 'n'
	kindTail         = 'o'
	kindTick         = 'p'
	kindRow          = 'r'
	kindScheduled    = 's'
	kindTopic        = 't'
	kindDedup        = 'u'
	kindSender       = 'v'
	kindWait         = 'w'
	kindRemoved      = 'x'

	// Format version 2 has these two indexes by time, besides the due index.
	oldDedupExpiry = 'e'
	oldExpiry      = 'z'
)

// kind declares one kind of row.
type kind struct {
	// use is what its bytes count as.
	use use
	// salvage copies what a damaged store's row still says for sure. If it is nil, the row is left out.
	salvage func(a adoption, key, payload []byte)
	// awaits, for a row that keeps a record and waits, returns its place in the due index, which Verify checks.
	awaits func(key, payload []byte) (owner, due, offset int64)
	// convert, for a row that may be of an older format or have outlived its record, reports whether it stays. See Conversion.
	convert func(b converter, key []byte, payload fields) bool
}

// kinds is indexed by a key's first byte.
var kinds = [256]kind{
	kindTopic:        {use: forCatalog, salvage: adoption.topic},
	kindCounts:       {use: forCatalog},
	kindRemoved:      {},
	kindGap:          {},
	kindRemovedAhead: {use: forCatalog},
	kindArrivals:     {use: forCatalog, salvage: adoption.ifWhole},
	kindTick:         {use: forCatalog, salvage: adoption.always},
	kindLastTick:     {use: forCatalog, salvage: adoption.always},
	kindDue:          {salvage: adoption.ifWhole, convert: convertExpiry},

	kindSubscription: {use: forCatalog, salvage: adoption.subscription},
	kindRow:          {use: forUnfinished, salvage: adoption.ifWhole, awaits: rowAwaits},
	kindTail:         {use: forUnfinished, salvage: adoption.ifWhole},
	kindWithdrawal:   {salvage: adoption.ifWhole},
	kindStretch:      {use: forStretches},
	kindNotes:        {use: forHistory},
	kindRemains:      {use: forHistory},
	kindSaved:        {use: forHistory, salvage: adoption.always, convert: convertSaved},

	kindWait:      {use: forWaits, salvage: adoption.ifWhole, awaits: waitAwaits},
	kindScheduled: {use: forWaits, salvage: adoption.ifWhole},
	kindFired:     {salvage: adoption.fired, convert: convertFired},
	kindFiredCopy: {salvage: adoption.ifWhole},

	kindDedup:  {use: forDedup, salvage: adoption.firstSend},
	kindSender: {use: forDedup, salvage: adoption.ifWhole},
	kindName:   {use: forNames, salvage: adoption.name, convert: convertName},

	kindValue:      {use: forValues, salvage: adoption.value},
	kindValuePiece: {use: forValues},

	kindGarbage: {},
	kindRecheck: {},
	kindDamaged: {},
	kindRuns:    {},

	oldDedupExpiry: {use: forDedup, salvage: adoption.ifWhole, convert: convertOldDedupExpiry},
	oldExpiry:      {salvage: adoption.ifWhole, convert: convertOldExpiry},

	waitingRecords: {use: forWaits},
}

// use is a field of StateSizes.
type use int

const (
	forOther use = iota
	forUnfinished
	forWaits
	forDedup
	forNames
	forHistory
	forStretches
	forValues
	forCatalog
	uses
)

// StateSizes says what the rows of the state are for, in stored bytes.
type StateSizes struct {
	Unfinished int64 // These are the rows of messages that groups have begun.
	Waits      int64 // These are the delays and halves, with their records.
	Dedup      int64
	Names      int64 // These go with their messages.
	History    int64 // So do these: how messages have ended, the values saved with them, and their Remains.
	Stretches  int64 // These are history too, but go only when their group is next saved.
	Values     int64
	Catalog    int64 // These are the topics, groups and periodic messages.
	Other      int64
}

func (r rowSizes) byUse() StateSizes {
	var sizes [uses]int64
	for letter, size := range r {
		sizes[kinds[letter].use] += size
	}
	return StateSizes{
		sizes[forUnfinished], sizes[forWaits], sizes[forDedup], sizes[forNames], sizes[forHistory],
		sizes[forStretches], sizes[forValues], sizes[forCatalog], sizes[forOther],
	}
}
