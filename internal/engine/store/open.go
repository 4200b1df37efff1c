package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/mq/mq/internal/boltfile"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/testhook"
)

const (
	formatVersion = 3
	formatKey     = "mq-format"

	// Open checks every page of a file up to this size. Of a larger one it leaves
	// the leaves of the log and the indexes until they are written.
	checkWholeUpTo = 32 << 20
	// It checks every state row if they fill no more leaves than this, and
	// otherwise leaves each until it is used.
	checkStateUpTo = 256
)

// Open opens the store at path, or creates it. It changes one that exists only to
// upgrade an older format, which with ReadOnly or a full disk it does in memory.
func Open(path string, opts Options) (*Store, error) {
	if path == "" {
		return nil, errs.New(errs.Invalid, "the path is empty")
	}
	// A link to nowhere is not a missing store: its volume may not be mounted.
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) && !opts.ReadOnly {
		if err := create(path, opts.NoSync); err != nil {
			return nil, err
		}
	}
	path, err := resolve(path)
	if err != nil {
		return nil, fmt.Errorf("mq: %w", err)
	}
	s, err := openExisting(path, opts)
	if errors.Is(err, errReplaced) { // overlayfs may give a file a new identity when it is first opened for writing.
		return openExisting(path, opts)
	}
	return s, err
}

func openExisting(path string, opts Options) (*Store, error) {
	// bbolt trusts its freelist, which only a writable open loads, so the checks come before that.
	f, err := openFile(path, true, opts.NoSync)
	if err != nil {
		return nil, err
	}
	if err := f.checkPagesAtOpen(); err != nil {
		return nil, errors.Join(err, f.close())
	}
	s := newStore(f, opts)
	s.hooks = testhook.Attached(path)
	err = s.load()
	if err == nil && !opts.ReadOnly {
		err = s.reopenForWriting()
	}
	if err == nil && !opts.ReadOnly {
		err = s.storeUpgrade()
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func newStore(f *file, opts Options) *Store {
	return &Store{path: f.path, opts: opts, file: f, sizes: rowSizes{}, view: view{txID: f.space.txID, logEnd: never}, copies: map[*Copy]keySet{}}
}

// resolve returns the name that Compact must replace, whatever the working directory is by then.
func resolve(path string) (string, error) {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return "", err
	}
	return filepath.Abs(path)
}

func (f *file) checkPagesAtOpen() error {
	commit, err := f.latestVersion()
	if err != nil {
		return err
	}
	f.guarded = f.size() > checkWholeUpTo
	leaves, err := commit.Check(func(bucket string) bool {
		return bucket == tableNames[tableMeta] || !f.guarded && bucket != tableNames[tableState]
	}, tableNames[tableState])
	f.stateLeaves = newUncheckedLeaves(f.path, commit, leaves)
	return pageError(f.path, err)
}

// load refuses a file that is foreign or too new, and builds the overlay.
func (s *Store) load() error {
	var version int64
	err := s.Read(func(snapshot *Snapshot) {
		if snapshot.tx.Bucket([]byte(tableNames[tableMeta])) == nil || snapshot.get(tableMeta, []byte(formatKey)) == nil {
			Corrupt("%s is a bbolt file but not a store", s.path)
		}
		version = snapshot.formatVersion(s.path)
		for table := range tables {
			snapshot.bucket(table)
		}
		head, ok := snapshot.storedHead()
		if !ok {
			Corrupt("the head is missing")
		}
		s.head, s.view.logEnd = head, head.End
		if len(s.file.stateLeaves.leaves) <= checkStateUpTo {
			snapshot.checkRowCount(head.rows)
		}
		sizes, _ := snapshot.foldedSizes()
		s.setSizes(sizes)
		written := fields(snapshot.get(tableMeta, []byte(writtenKey)))
		s.mostWritten = written.optional()
		loadOldSizes(s, snapshot, version)
		if head.journalID != 0 {
			s.journal.id = head.journalID
			s.journal.locate(snapshot)
		}
		s.replay(s.journal.read(s.file.os, s.path, head.sequence))
	})
	if err != nil {
		return err
	}
	return s.upgrade(version)
}

// replay puts frames into the overlay.
func (s *Store) replay(frames []frame) {
	by, replacing := new(owner), int64(0)
	for _, f := range frames {
		head, writes := f.decode()
		if slices.ContainsFunc(writes, func(w write) bool { return w.table == tableLog && int64(be.Uint64(w.key)) < s.head.Indexed }) {
			if replacing != 0 { // This frame names the chunks as that fold had joined them.
				Corrupt("the fold of commit %d is damaged, and commit %d depends on it", replacing, f.sequence)
			}
			replacing = f.sequence
		}
		s.head.Head, s.head.sequence = head.Head, head.sequence
		s.journal.end += f.size
		for i := range writes {
			s.view.overlay = s.view.overlay.with(&writes[i], by)
			s.unfolded.count(&writes[i])
		}
	}
}

func (s *Store) reopenForWriting() error {
	checked := s.file
	if err := s.Close(); err != nil {
		return err
	}
	f, err := openFile(s.path, false, s.opts.NoSync)
	if err != nil {
		return err
	}
	s.file, s.closed = f, false
	if f.space.txID != s.view.txID || !os.SameFile(f.lock.info, checked.lock.info) {
		return replacedError(s.path)
	}
	commit, err := f.latestVersion()
	f.guarded, f.stateLeaves, f.maxSize = checked.guarded, checked.stateLeaves, s.hooks.MaxFile
	f.stateLeaves.commit = commit
	removeScratch(s.path)
	if err != nil {
		return err
	}
	f.unsynced = !s.opts.NoSync
	// A full disk must not keep the store shut. The first fold tries again.
	if err := s.syncLastRun(); err != nil && !isDiskFull(err) {
		return fmt.Errorf("mq: syncing %s: %w", s.path, err)
	}
	return nil
}

// syncLastRun makes durable what an earlier process may have left in the system's cache.
// The next fold writes over pages that the older meta page needs, so without the
// newer one on disk a power cut would leave neither whole.
func (s *Store) syncLastRun() error {
	f := s.file
	if !f.unsynced {
		return nil
	}
	// Linux takes a page whose write has failed for written, and no sync would try it again.
	if err := boltfile.RewriteMeta(f.os, f.space.txID); err != nil {
		return err
	}
	if err := syncData(f.os); err != nil {
		return err
	}
	f.unsynced = false
	s.synced()
	return nil
}

// create builds an empty store under another name and links it into place, so
// that path never names half a file.
func create(path string, noSync bool) error {
	if _, err := os.Stat(filepath.Dir(path)); err != nil {
		return fmt.Errorf("mq: the store's directory: %w", err)
	}
	s, err := newScratch(path, noSync, func(u *update) { u.putHead(storedHead{Head: Head{NextID: 1, Clean: true}}) })
	if err != nil {
		return err
	}
	defer s.discard()
	if err := s.install(path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil // Another Open was faster.
}
