// Mqctl sends, reads and looks after the messages of an mq store, serves it to
// RocketMQ clients, and moves data to and from RocketMQ's commit-log files.
//
// Run "mqctl help", or see docs/mqctl.md in the repository.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
)

// These are the exit statuses. The last two are what a shell reports for SIGINT and SIGPIPE.
const (
	exitFailed      = 1
	exitUsage       = 2
	exitInterrupted = 130
	exitClosedPipe  = 141
)

func main() {
	signal.Ignore(syscall.SIGPIPE) // A closed pipe is an error, after which the store is still closed cleanly.
	stoppers := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // Asking for it would undo nohup.
		stoppers = append(stoppers, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), stoppers...)
	context.AfterFunc(ctx, stop) // A second signal kills.
	a := &app{in: streamOf(os.Stdin), out: streamOf(os.Stdout), err: streamOf(os.Stderr)}
	os.Exit(a.run(ctx, os.Args[1:]))
}

// app is one run of the command.
type app struct {
	ctx          context.Context
	in, out, err stream
	json         bool
	bar          bar
	problems     int // This many were reported while the command went on.
}

// run returns the exit status.
func (a *app) run(ctx context.Context, args []string) int {
	a.ctx, a.bar = ctx, bar{to: a.err}
	root := rootCommand(a)
	root.SetArgs(args)
	root.SetOut(a.out)
	root.SetErr(a.err)
	cmd, err := root.ExecuteC()
	a.bar.clear()
	switch {
	case err == nil && a.problems == 0:
		return 0
	case err == nil:
		return exitFailed
	case errors.Is(err, syscall.EPIPE):
		return exitClosedPipe
	case !errors.As(err, new(failure)):
		a.say("%s; see '%s --help'", oneLine(err), cmd.CommandPath())
		return exitUsage
	case errors.Is(err, context.Canceled):
		a.say("%s", strings.ReplaceAll(oneLine(err), context.Canceled.Error(), "interrupted"))
		return exitInterrupted
	default:
		a.say("%s", oneLine(err))
		return exitFailed
	}
}

// failure is an error of a command's work, as opposed to one of its usage.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

// work adapts a command's work to cobra.
func work(fn func(args []string) error) func(*cobra.Command, []string) error {
	return func(_ *cobra.Command, args []string) error {
		if err := fn(args); err != nil {
			return failure{err}
		}
		return nil
	}
}

var (
	lineBreaks    = regexp.MustCompile(`([:?])?\s*\n\s*`)
	libraryPrefix = regexp.MustCompile(`\bmq: ((invalid|not found|too large|busy): )?`)
)

func oneLine(err error) string {
	return lineBreaks.ReplaceAllStringFunc(libraryPrefix.ReplaceAllString(strings.TrimSpace(err.Error()), ""), func(s string) string {
		if mark := strings.TrimSpace(s); mark != "" {
			return mark + " "
		}
		return "; "
	})
}

// say writes a line for the person, on standard error.
func (a *app) say(format string, args ...any) {
	a.bar.clear()
	fmt.Fprintln(a.err, "mqctl:", printable(fmt.Sprintf(format, args...)))
}

// Problem reports something that fails the command without stopping it.
func (a *app) Problem(err error) {
	a.problems++
	a.say("%s", oneLine(err))
}

// Progress moves the progress bar.
func (a *app) Progress(done, total int64) { a.bar.show(done, total) }

// stdout is where results go.
func (a *app) stdout() io.Writer {
	a.bar.clear()
	return interruptible{a.ctx, a.out}
}

func rootCommand(a *app) *cobra.Command {
	root := &cobra.Command{
		Use:   "mqctl",
		Short: "Work with an mq store",
		Long: `mqctl works on the file of an mq store, whose path comes first.

While an application has the file open, mqctl goes through the socket that
mqhttp.ServeSocket makes beside it. The URL of an mqhttp.Handler works in place
of the path.`,
		Example: `  mqctl send orders.db orders 'order 1'
  mqctl peek orders.db orders
  mqctl consume orders.db orders --group billing
  mqctl stats orders.db`,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			if a.json && cmd.Flags().Changed("raw") {
				return errors.New("give either --raw or --json")
			}
			return nil
		},
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		root.Version = info.Main.Version
	}
	root.PersistentFlags().BoolVar(&a.json, "json", false, "use JSON, one object a line")
	section := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, c := range commands {
			c.GroupID = title
			root.AddCommand(c)
		}
	}
	section("Messages:", sendCommand(a), consumeCommand(a), peekCommand(a), lookupCommand(a), statusCommand(a), waitCommand(a))
	section("Administration:", statsCommand(a), webCommand(a), topicCommand(a), groupCommand(a), abortCommand(a), scheduledCommand(a), periodicCommand(a), pendingCommand(a), dlqCommand(a))
	section("The file:", compactCommand(a), backupCommand(a), verifyCommand(a), salvageCommand(a))
	section("RocketMQ:", serveCommand(a), dumpCommand(a), importCommand(a), exportCommand(a))
	deriveArguments(root)
	refuseRepeatedFlags(root)
	return root
}

// family returns a command that only holds others.
func family(name, short string, members ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short}
	var names, examples []string
	for _, m := range members {
		example, _, _ := strings.Cut(m.Example, "\n")
		names, examples = append(names, m.Name()), append(examples, example)
	}
	cmd.Example = strings.Join(examples, "\n")
	cmd.RunE = func(*cobra.Command, []string) error {
		return fmt.Errorf("%s needs one of %s, before the store's path", name, strings.Join(names, ", "))
	}
	cmd.AddCommand(members...)
	return cmd
}
