package main

import (
	"fmt"
	"io"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
)

func machine(dir string) string {
	return fmt.Sprintf("%d cores, %s, %s %s/%s", runtime.GOMAXPROCS(0), hardware(dir), runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

func printMethod(w io.Writer, s *session, chosen []row) {
	z := s.sizes
	fmt.Fprintf(w, "## Method\n\nHardware: %s.\n\n", machine(s.root))
	fmt.Fprintf(w, "%s mode: medians of %d interleaved rounds; a trial lasts %s unless its row gives an amount.\n", z.name, z.rounds, z.window)
	if z.name != full.name {
		fmt.Fprintf(w, "**Sizes are reduced**: %s messages stand in for %s, and %s drained for %s.\n",
			whole(10*z.stock), whole(10*full.stock), size(z.drain), size(full.drain))
	}
	fmt.Fprint(w, "Messages have a tag, a random key and, unless stated, 256 random bytes of body.\n",
		"\"Written per byte\" is the bytes passed to write calls for each byte of body.\n\n")
	var lines [][]string
	for _, sys := range systems {
		takesPart := func(r row) bool {
			return slices.ContainsFunc(r.entries, func(e entry) bool { return e.system.name == sys.name })
		}
		if slices.ContainsFunc(chosen, takesPart) {
			lines = append(lines, []string{sys.name, version(sys.module), sys.durability})
		}
	}
	printTable(w, "lll", []string{"System", "Version", "Durability and setup"}, lines)
	fmt.Fprint(w, "## Results\n\n")
}

func version(module string) string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, dep := range info.Deps {
			if dep.Path == module {
				return dep.Version
			}
		}
	}
	return "–"
}

// printResult leaves out the columns that the row has no figures for.
func printResult(w io.Writer, r result) {
	fmt.Fprintf(w, "### %s (`%s`)\n\n", r.title, r.name)
	header := []string{"System", "Median " + r.metric.name, "Lowest to highest"}
	var extra []metric
	if r.latency != "" {
		header, extra = append(header, "p50 of "+r.latency, "p99"), append(extra, medianTime, tailTime)
	}
	if r.series[r.entries[0].system.label()][0].written > 0 && !strings.HasPrefix(r.name, "http-") { // Sockets count as writes, and Redis is another process.
		header, extra = append(header, "Written per byte"), append(extra, amplification)
	}
	var lines [][]string
	for _, e := range r.entries {
		name := e.system.label()
		s := r.series[name]
		if caveat := s.caveat(); caveat != "" {
			name += " (" + caveat + ")"
		}
		values, format := s.sorted(r.metric), r.metric.format
		line := []string{name, format(s.median(r.metric)), format(values[0]) + " to " + format(values[len(values)-1])}
		for _, m := range extra {
			line = append(line, m.format(s.median(m)))
		}
		lines = append(lines, line)
	}
	printTable(w, "lrrrrr", header, lines)
}

func printTargets(w io.Writer, results []result) {
	var lines [][]string
	for _, r := range results {
		for _, t := range r.targets {
			if v, ok := t.judge(r); ok {
				lines = append(lines, []string{"`" + r.name + "`", v.compared, v.measured, v.target, v.outcome})
			}
		}
	}
	if len(lines) > 0 {
		fmt.Fprint(w, "## Targets\n\n")
		printTable(w, "llrrl", []string{"Row", "Compared", "Measured", "Target", "Outcome"}, lines)
	}
}

// printTable writes Markdown that also lines up in a terminal. align has an l or r for each column.
func printTable(w io.Writer, align string, header []string, lines [][]string) {
	lines = slices.Concat([][]string{header, make([]string, len(header))}, lines)
	for column := range header {
		width := 3
		for _, line := range lines {
			width = max(width, len([]rune(line[column])))
		}
		width = min(width, 60)
		format, rule := "%-*s", strings.Repeat("-", width)
		if align[column] == 'r' {
			format, rule = "%*s", rule[1:]+":"
		}
		lines[1][column] = rule
		for _, line := range lines {
			line[column] = fmt.Sprintf(format, width, line[column])
		}
	}
	for _, line := range lines {
		fmt.Fprintf(w, "| %s |\n", strings.Join(line, " | "))
	}
	fmt.Fprintln(w)
}
