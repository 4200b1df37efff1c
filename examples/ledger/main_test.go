package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

func TestMain(m *testing.M) {
	if os.Getenv("BE_LEDGER") != "" {
		main()
		return
	}
	m.Run()
}

func ledger(t *testing.T, path string, count int) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-transfers", strconv.Itoa(count), path)
	cmd.Env, cmd.Stderr = append(os.Environ(), "BE_LEDGER=1"), os.Stderr
	return cmd
}

func TestEachTransferCountsOnceThroughKills(t *testing.T) {
	path, random := filepath.Join(t.TempDir(), "ledger.db"), rand.New(rand.NewPCG(1, 2))
	kills := 15
	if testing.Short() {
		kills = 4
	}
	for range kills {
		cmd := ledger(t, path, 1e9) // It cannot finish before the kill.
		out, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		lines := bufio.NewScanner(out)
		for range 1 + random.IntN(20) {
			require.True(t, lines.Scan())
		}
		time.Sleep(time.Duration(random.IntN(2000)) * time.Microsecond) // The kill may fall in any part of a commit.
		require.NoError(t, cmd.Process.Kill())
		require.Error(t, cmd.Wait())
	}
	out, err := ledger(t, path, 0).Output() // This applies what has been submitted.
	require.NoError(t, err)

	broker, err := mq.Open(path, mq.Options{ReadOnly: true})
	require.NoError(t, err)
	defer broker.Close()
	require.NoError(t, broker.Verify(t.Context()))
	submitted, balances := transfersIn(t, broker, "transfers"), map[string]int{}
	require.GreaterOrEqual(t, len(submitted), 10*kills)
	require.ElementsMatch(t, submitted, transfersIn(t, broker, "receipts"))
	for n, got := range submitted {
		require.Equal(t, nthTransfer(n), got)
		balances[got.From] -= got.Cents
		balances[got.To] += got.Cents
	}
	require.Equal(t, len(balances), strings.Count(string(out), "balance/"))
	for account, cents := range balances {
		require.Contains(t, string(out), fmt.Sprintf("balance/%s %d\n", account, cents))
	}
	stats, err := broker.Stats(t.Context())
	require.NoError(t, err)
	acked := mq.EndStats{Acked: stats.Topics[0].Total}
	require.Equal(t, []mq.GroupStats{{Group: "ledger", Topic: "transfers", Ended: acked}}, stats.Groups, "nothing is left to do")
}

func transfersIn(t *testing.T, broker *mq.Broker, topic string) (transfers []transfer) {
	for record, err := range broker.Messages(t.Context(), topic, mq.Earliest) {
		require.NoError(t, err)
		var one transfer
		require.NoError(t, json.Unmarshal(record.Body, &one))
		transfers = append(transfers, one)
	}
	return transfers
}
