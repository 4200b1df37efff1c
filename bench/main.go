// Bench measures mq beside other embedded queues and the disk itself, and
// prints the results as Markdown. Run it with -h for its flags and rows.
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
)

type config struct {
	sizes                  sizes
	only, systems          string
	dir, cpuProfile, chart string
}

func main() {
	log.SetFlags(0)
	becomeVictim()

	c := config{sizes: full}
	short := flag.Bool("quick", false, "take about a minute, with shorter trials and smaller stores")
	rounds := flag.Int("rounds", 0, "trials of each row by each system (default 5, or 3 with -quick)")
	flag.StringVar(&c.only, "only", "", "run only the rows whose names match this `regexp`")
	flag.StringVar(&c.systems, "systems", "", "run only the systems in this comma-separated `list`")
	flag.StringVar(&c.dir, "dir", os.TempDir(), "keep files in this `directory`, on the disk to measure; a full run needs 12 GiB")
	flag.StringVar(&c.cpuProfile, "cpuprofile", "", "write a CPU profile of mq's timed work to this `file`")
	flag.StringVar(&c.chart, "chart", "", "draw the headline figures in this SVG `file`")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "Usage: go run . [flags]")
		flag.PrintDefaults()
		fmt.Fprintf(os.Stderr, "\nRows: %s\n\nSystems: %s\n", rowNames(), strings.Join(systemNames(), ", "))
	}
	flag.Parse()
	if flag.NArg() > 0 || *rounds < 0 {
		flag.Usage()
		os.Exit(2)
	}
	if *short {
		c.sizes = quick
	}
	c.sizes.rounds = cmp.Or(*rounds, c.sizes.rounds)
	if _, err := run(os.Stdout, c); err != nil {
		log.Fatal("bench: ", err)
	}
}

// run prints each row as it finishes. One that fails does not stop the others.
func run(w io.Writer, c config) (results []result, err error) {
	chosen, err := c.choose()
	if err != nil {
		return nil, err
	}
	for name, path := range map[string]string{"-chart": c.chart, "-cpuprofile": c.cpuProfile} {
		if _, err := os.Stat(filepath.Dir(path)); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	s, err := newSession(c.sizes, c.dir)
	if err != nil {
		return nil, fmt.Errorf("-dir: %w", err)
	}
	defer func() { err = errors.Join(err, s.close()) }()
	defer removeOnInterrupt(s.root)()
	s.profiling = c.cpuProfile != ""

	printMethod(w, s, chosen)
	for i, r := range chosen {
		start := time.Now()
		res, failure := s.measure(r)
		log.Printf("%d/%d %s took %s", i+1, len(chosen), r.name, duration(time.Since(start)))
		if failure != nil {
			err = errors.Join(err, failure)
			continue
		}
		printResult(w, res)
		results = append(results, res)
	}
	printTargets(w, results)
	if s.profiling {
		err = errors.Join(err, s.writeProfile(c.cpuProfile))
	}
	if c.chart != "" {
		err = errors.Join(err, drawChart(c.chart, s, results))
	}
	return results, err
}

// removeOnInterrupt sees to it that a run cut short leaves no gigabytes behind.
func removeOnInterrupt(dir string) (stop func()) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		if sig, ok := <-signals; ok {
			log.Fatal("bench: ", errors.Join(errors.New(sig.String()), os.RemoveAll(dir)))
		}
	}()
	return func() {
		signal.Stop(signals)
		close(signals)
	}
}

// choose returns the rows to run, each with the systems to run it.
func (c config) choose() (chosen []row, err error) {
	only, err := regexp.Compile(c.only)
	if err != nil {
		return nil, fmt.Errorf("-only: %w", err)
	}
	names := systemNames()
	if c.systems != "" {
		names = strings.Fields(strings.ReplaceAll(c.systems, ",", " "))
	}
	for _, name := range names {
		if !slices.Contains(systemNames(), name) {
			return nil, fmt.Errorf("-systems: no system %q; there are %s", name, strings.Join(systemNames(), ", "))
		}
	}
	for _, s := range systems {
		if lacked := s.lacks(); lacked != "" && slices.Contains(names, s.name) {
			log.Printf("leaving out %s, which needs %s", s.name, lacked)
			names = slices.DeleteFunc(names, func(name string) bool { return name == s.name })
		}
	}
	for _, r := range rows(c.sizes) {
		r.entries = slices.DeleteFunc(r.entries, func(e entry) bool { return !slices.Contains(names, e.system.name) })
		if only.MatchString(r.name) && len(r.entries) > 0 {
			chosen = append(chosen, r)
		}
	}
	if len(chosen) == 0 {
		return nil, fmt.Errorf("-only and -systems leave nothing to run; the rows are %s", rowNames())
	}
	return chosen, nil
}

func rowNames() string {
	var names []string
	for _, r := range rows(full) {
		names = append(names, r.name)
	}
	return strings.Join(names, ", ")
}

func systemNames() (names []string) {
	for _, s := range systems {
		names = append(names, s.name)
	}
	return names
}
