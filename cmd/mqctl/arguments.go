package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/api"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/timetext"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// deriveArguments gives each command the check and the completion of its
// arguments that its usage line implies.
func deriveArguments(cmd *cobra.Command) {
	if cmd.HasSubCommands() {
		for _, c := range cmd.Commands() {
			deriveArguments(c)
		}
		return
	}
	names := strings.Fields(cmd.Use)[1:]
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) < len(names) && !strings.HasPrefix(names[len(args)], "[") {
			return fmt.Errorf("%s is missing from '%s'", names[len(args)], cmd.Use)
		} else if len(args) > len(names) && !strings.HasSuffix(cmd.Use, "...]") {
			return fmt.Errorf("%q is one argument too many for '%s'", args[len(names)], cmd.Use)
		}
		return nil
	}
	cmd.ValidArgsFunction = func(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		if len(args) >= len(names) {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return complete(names[len(args)], args)
	}
	if cmd.Flags().Lookup("group") != nil {
		_ = cmd.RegisterFlagCompletionFunc("group", func(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
			return complete("GROUP", args)
		})
	}
}

// complete offers values for an argument, given those before it.
func complete(name string, args []string) (values []string, _ cobra.ShellCompDirective) {
	switch name {
	case "FILE", "COPY", "PATH":
		return nil, cobra.ShellCompDirectiveDefault
	case "DIR":
		return nil, cobra.ShellCompDirectiveFilterDirs
	case "POSITION":
		values = []string{"earliest", "latest"}
	case "TOPIC":
		for _, t := range quietStats(args).Topics {
			values = append(values, t.Name)
		}
	case "GROUP":
		stats := quietStats(args)
		for _, g := range stats.Groups {
			values = append(values, g.Group)
		}
		for _, t := range stats.Topics {
			if group, ok := strings.CutPrefix(t.Name, record.DeadPrefix); ok {
				values = append(values, group)
			}
		}
		slices.Sort(values)
	}
	return slices.Compact(values), cobra.ShellCompDirectiveNoFileComp
}

// quietStats returns the counts of the store that args start with, if it can be read.
func quietStats(args []string) (stats mq.Stats) {
	const patience = 2 * time.Second
	if len(args) > 0 {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		stats, _ = call(&app{ctx: ctx}, args[0], reading, api.GetStats, api.None{})
	}
	return stats
}

// single is a flag that takes one value. A second would silently replace the first.
type single struct {
	pflag.Value
	given *string
}

func (s *single) Set(text string) error {
	if s.given != nil && *s.given != text {
		return fmt.Errorf("it takes one value, and has been given %q", *s.given)
	}
	s.given = &text
	return s.Value.Set(text)
}

func refuseRepeatedFlags(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if _, isList := flag.Value.(pflag.SliceValue); !isList && flag.NoOptDefVal == "" {
			flag.Value = &single{Value: flag.Value}
		}
	})
	for _, c := range cmd.Commands() {
		refuseRepeatedFlags(c)
	}
}

// parsed is a flag whose text goes through a function.
type parsed[T any] struct {
	value      *T
	parse      func(string) (T, error)
	kind, text string
}

// parsedFlag defines such a flag. An empty standard leaves the value as it is.
func parsedFlag[T any](cmd *cobra.Command, value *T, parse func(string) (T, error), name, kind, standard, usage string) {
	flag := &parsed[T]{value: value, parse: parse, kind: kind}
	if standard != "" {
		_ = flag.Set(standard)
	}
	cmd.Flags().Var(flag, name, usage)
}

func (p *parsed[T]) String() string { return p.text }
func (p *parsed[T]) Type() string   { return p.kind }

func (p *parsed[T]) Set(text string) (err error) {
	*p.value, err = p.parse(text)
	p.text = text
	return err
}

var sizeUnits = []string{"B", "KiB", "MiB", "GiB", "TiB"}

func parseSize(text string) (int64, error) {
	digits := strings.TrimRightFunc(text, func(r rune) bool { return r < '0' || r > '9' })
	suffix := strings.TrimSpace(text[len(digits):])
	power := slices.IndexFunc(sizeUnits, func(unit string) bool { return suffix == "" || strings.EqualFold(suffix, unit) })
	n, err := strconv.ParseInt(digits, 10, 64)
	if err != nil || power < 0 || n < 1 || n > math.MaxInt64>>(10*power) {
		return 0, errors.New("a size is a positive whole number of bytes, KiB, MiB, GiB or TiB, such as 64MiB")
	}
	return n << (10 * power), nil
}

func parseMessageSize(text string) (int, error) {
	size, err := parseSize(text)
	if size > record.MaxBody {
		return 0, fmt.Errorf("the limit is %s", formatSize(record.MaxBody))
	}
	return int(size), err
}

func formatSize(bytes int64) string {
	size, power := float64(bytes), 0
	for ; size >= 1024 && power < len(sizeUnits)-1; power++ {
		size /= 1024
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", size), ".0") + " " + sizeUnits[power]
}

// limitFlag defines --limit, without which there is none.
func limitFlag(cmd *cobra.Command, limit *int64) {
	*limit = math.MaxInt64
	parsedFlag(cmd, limit, func(text string) (int64, error) {
		if n, err := strconv.ParseInt(text, 10, 64); err == nil && n > 0 {
			return n, nil
		}
		return 0, errors.New("a limit is a whole number from 1")
	}, "limit", "N", "", "stop after this many (default all)")
}

// durationFlag takes a length of time, and so refuses a negative one.
func durationFlag(cmd *cobra.Command, value *time.Duration, name, standard, usage string) {
	parsedFlag(cmd, value, func(text string) (time.Duration, error) {
		d, err := timetext.ParseDuration(text)
		if d < 0 {
			return 0, errors.New("it must not be negative")
		}
		return d, err
	}, name, "duration", standard, usage)
}

// parseRetention reads a duration in which 0 means none, where Options takes it for the default.
func parseRetention(text string) (time.Duration, error) {
	d, err := timetext.ParseDuration(text)
	return cmp.Or(d, -1), err
}

// parseDurations reads a list, with commas or with spaces as in a broker's settings.
func parseDurations(text string) (list []time.Duration, err error) {
	for part := range strings.FieldsSeq(strings.ReplaceAll(text, ",", " ")) {
		d, err := timetext.ParseDuration(part)
		if err != nil {
			return nil, err
		}
		list = append(list, d)
	}
	return list, nil
}

// parseWhen reads a time, or a duration from now.
func parseWhen(text string) (time.Time, error) {
	if d, err := timetext.ParseDuration(text); err == nil {
		return time.Now().Add(d), nil
	}
	t, err := timetext.ParseTime(text)
	if err != nil {
		return t, fmt.Errorf("give a duration such as 90m, or a time; %w", err)
	}
	return t, nil
}
