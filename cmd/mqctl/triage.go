package main

import (
	"bufio"
	"errors"
	"fmt"
	"strings"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/api"
	"github.com/spf13/cobra"
)

// filterFlags defines the flags that pick among a group's dead letters or pending messages.
func filterFlags(cmd *cobra.Command, q *api.Query) {
	parsedFlag(cmd, &q.Key, notEmpty, "key", "key", "", "only messages with this key, order key, unique key or id")
	parsedFlag(cmd, &q.Error, notEmpty, "error", "text", "", "only messages whose last error contains this, in upper or lower case")
	parsedFlag(cmd, &q.Pattern, notEmpty, "pattern", "pattern", "", "only messages whose last error has this pattern, as 'errors' prints it")
}

func stateFlag(cmd *cobra.Command, q *api.Query) {
	parse := func(text string) (mq.PendingState, error) {
		state, err := notEmpty(text)
		return mq.PendingState(state), err
	}
	parsedFlag(cmd, &q.State, parse, "state", "state", "", "only messages that are ready, in-flight, retrying or behind-key")
}

// notEmpty keeps a shell variable that is not set from widening a filter.
func notEmpty(text string) (string, error) {
	if text == "" {
		return "", errors.New("it is empty")
	}
	return text, nil
}

// errorsCommand completes a command that counts one of a group's lists by error.
func errorsCommand(a *app, route api.Route[api.ErrorsQuery, api.Errors], q *api.Query, cmd *cobra.Command) *cobra.Command {
	cmd.Long = cmd.Short + ". Errors that differ only by ids,\nnumbers or quoted text have one pattern, with a star for each of those."
	cmd.RunE = work(func(args []string) error {
		counted, err := call(a, args[0], reading, route, api.ErrorsQuery{Group: args[1], Query: *q})
		if err != nil {
			return err
		}
		err = list(a, counted.Items,
			number("COUNT", func(e api.ErrorCount) int { return e.Count }),
			text("PATTERN", func(e api.ErrorCount) string { return e.Pattern }))
		if counted.Others > 0 {
			a.say("%s with rarer errors left out", count(counted.Others, "message"))
		}
		if counted.Through != "" {
			a.say("%s counted; to leave out any that come later, give redrive or discard --through %s", count(counted.Count, "dead letter"), counted.Through)
		}
		return err
	})
	filterFlags(cmd, q)
	return cmd
}

// choice is how a command is told which of a group's messages to act on: by ids after FILE and GROUP, or by these flags.
type choice struct {
	api.Query
	all, dryRun, yes bool
}

func (c *choice) flags(cmd *cobra.Command, all string) {
	filterFlags(cmd, &c.Query)
	cmd.Flags().BoolVar(&c.all, "all", false, all)
	cmd.Flags().BoolVar(&c.dryRun, "dry-run", false, "only count what matches")
	cmd.Flags().BoolVarP(&c.yes, "yes", "y", false, "do not ask on a terminal before acting on what a filter matches")
	cmd.PreRunE = func(cmd *cobra.Command, args []string) error {
		switch byID := len(args) > 2; {
		case byID == (c.all || c.filters()):
			return errors.New("give either ids or --all, or a filter: --error, --pattern or --key")
		case byID && (c.dryRun || cmd.Flags().Changed("through")):
			return errors.New("--dry-run and --through are for --all and filters, not for ids")
		}
		return nil
	}
}

func (c *choice) filters() bool { return c.Query != api.Query{} }

// asks reports whether a person is to see the count before anything changes.
func (c *choice) asks(a *app) bool {
	return c.filters() && !c.yes && a.in.terminal() && a.err.terminal()
}

// confirm fails unless the person answers yes.
func (a *app) confirm(question string) error {
	fmt.Fprintf(a.err, "%s? [y/N] ", question)
	answers := make(chan string, 1)
	go func() {
		answer, _ := bufio.NewReader(a.in).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(answer))
	}()
	select {
	case <-a.ctx.Done():
		return a.ctx.Err()
	case answer := <-answers:
		if answer != "y" && answer != "yes" {
			return errors.New("nothing has changed")
		}
		return nil
	}
}
