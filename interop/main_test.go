//go:build !race

package interop

import (
	"errors"
	"log"
	"os"
	"os/exec"
	"sync"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/rlog"
)

// The client keeps broadcast offsets in this directory, or else under $HOME.
// It reads the variable before any test runs, so the tests run in a child.
const offsetDir = "rocketmq.client.localOffsetStoreDir"

func TestMain(m *testing.M) {
	if os.Getenv(offsetDir) != "" {
		rlog.SetLogLevel("fatal")
		os.Exit(m.Run())
	}
	dir, err := os.MkdirTemp("", "interop")
	if err != nil {
		log.Fatal(err)
	}
	child := exec.Command(os.Args[0], os.Args[1:]...)
	child.Env, child.Stdout, child.Stderr = append(os.Environ(), offsetDir+"="+dir), os.Stdout, os.Stderr
	err = errors.Join(child.Run(), os.RemoveAll(dir))
	if err != nil {
		log.Fatal(err)
	}
}

// The scenarios mostly wait on the client's fixed timers, so all run at once, whatever -parallel says.
func TestGoClient(t *testing.T) {
	var all sync.WaitGroup
	for name, scenario := range map[string]func(*testing.T){
		"sends":               sends,
		"refused sends":       refusedSends,
		"delay":               delay,
		"transactions":        transactions,
		"request-reply":       requestReply,
		"push":                push,
		"compression":         compression,
		"filters":             filters,
		"different filters":   differentFilters,
		"pull":                pull,
		"poll":                poll,
		"orderly":             orderly,
		"orderly gives up":    orderlyGivesUp,
		"broadcast":           broadcast,
		"rebalance":           rebalance,
		"retry":               retryToDeadLetter,
		"namespace":           namespace,
		"ACL":                 acl,
		"trace":               trace,
		"admin":               administration,
		"operator requests":   operatorRequests,
		"faults":              faults,
		"advance delays":      advanceDelays,
		"advance a retry":     advanceARetry,
		"advance a check":     advanceACheck,
		"idle after a commit": idleAfterACommit,
		"idle after a delay":  idleAfterADelay,
		"strict topics":       strictTopics,
		"outage":              outage,
		"restart":             restart,
		"poll and restart":    pollAcrossARestart,
	} {
		all.Go(func() { t.Run(name, scenario) })
	}
	all.Wait()
}
