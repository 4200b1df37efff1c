package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/pprof/profile"
)

// session is what the trials of one run share.
type session struct {
	sizes     sizes
	root      string // It holds every file of the run.
	profiling bool

	profiles []*profile.Profile
	stocks   map[int64]*stock
	emptied  *engine // See drained.
}

// result is a row with its trials, by the label of their system.
type result struct {
	row
	series map[string]series
}

func newSession(z sizes, dir string) (*session, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	root, err := os.MkdirTemp(dir, "mq-bench-")
	return &session{sizes: z, root: root, stocks: map[int64]*stock{}}, err
}

func (s *session) close() (err error) {
	if s.emptied != nil {
		err = s.emptied.close()
	}
	return errors.Join(err, os.RemoveAll(s.root))
}

// measure runs a row in rounds, in each of which every system takes a turn.
// Each round starts with another system, so that none always goes first.
func (s *session) measure(r row) (result, error) {
	res := result{r, map[string]series{}}
	for round := range s.sizes.rounds {
		for i := range r.entries {
			e := r.entries[(round+i)%len(r.entries)]
			label := e.system.label()
			one, err := s.try(e)
			if err != nil {
				return res, fmt.Errorf("%s: %s: %w", r.name, label, err)
			}
			res.series[label] = append(res.series[label], one)
		}
	}
	return res, nil
}

func (s *session) try(e entry) (sample, error) {
	dir, err := os.MkdirTemp(s.root, "trial")
	if err != nil {
		return sample{}, err
	}
	t := &trial{session: s, system: e.system, dir: dir, profiled: s.profiling && e.system.name == ours.name}
	err = errors.Join(e.work(t), os.RemoveAll(dir))
	s.settle()
	slices.Sort(t.latencies)
	t.p50, t.p99, t.p999 = quantile(t.latencies, 500), quantile(t.latencies, 990), quantile(t.latencies, 999)
	return t.sample, err
}

// settle has the file system finish a trial's deletions, which the next
// trial's first sync would otherwise wait for.
func (s *session) settle() {
	if root, err := os.Open(s.root); err == nil {
		_ = root.Sync() // Windows cannot sync a directory
		root.Close()
	}
}

func (s *session) writeProfile(path string) error {
	if len(s.profiles) == 0 {
		return errors.New("-cpuprofile: no timed work of mq was among the chosen rows and systems")
	}
	merged, err := profile.Merge(s.profiles)
	if err != nil {
		return err
	}
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(merged.Write(f), f.Close())
}
