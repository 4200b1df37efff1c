package transfer_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/mqtest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func with(r mq.RawRecord, name, value string) mq.RawRecord {
	r.SetProperty(name, value)
	return r
}

// colours gives the topic of each record that a store keeps, and its property colour.
func colours(t *testing.T, b *mq.Broker) (lines []string) {
	for _, r := range kept(t, b) {
		lines = append(lines, r.Topic+" "+r.Property("colour"))
	}
	slices.Sort(lines)
	return lines
}

func TestSendsThatShareAnIDAndAMillisecondStayApart(t *testing.T) {
	red, blue := with(halfRecord("a"), "colour", "red"), with(halfRecord("a"), "colour", "blue")
	secondCommitted := committed(red)
	secondCommitted.PreparedTransactionOffset = recordsOf(t, logOf(t, red, red))[1].CommitLogOffset
	waiting := record(scheduleTopic, "a", "REAL_TOPIC", "t", "REAL_QID", "0", "DELAY", "1")
	firedBlue, plain := with(waiting, "colour", "blue"), record("t", "a", "colour", "red")
	firedBlue.Topic = "t"

	for name, c := range map[string]struct {
		log  []mq.RawRecord
		want []string
	}{
		"members of a batch":       {[]mq.RawRecord{plain, plain, plain}, []string{"t red", "t red", "t red"}},
		"open halves":              {[]mq.RawRecord{red, blue}, []string{halfTopic + " blue", halfTopic + " red"}},
		"one half committed":       {[]mq.RawRecord{red, blue, committed(blue), opRecord("1")}, []string{halfTopic + " red", "t blue"}},
		"equal halves":             {[]mq.RawRecord{red, red}, []string{halfTopic + " red", halfTopic + " red"}},
		"one of them rolled back":  {[]mq.RawRecord{red, red, opRecord("0")}, []string{halfTopic + " red"}},
		"the second one committed": {[]mq.RawRecord{red, red, secondCommitted, opRecord("1")}, []string{halfTopic + " red", "t red"}},
		"both committed":           {[]mq.RawRecord{red, red, committed(red), secondCommitted, opRecord("0,1")}, []string{"t red", "t red"}},
		"one delay fired": {
			[]mq.RawRecord{with(waiting, "colour", "red"), with(waiting, "colour", "blue"), firedBlue}, []string{scheduleTopic + " red", "t blue"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := mqtest.New(t)
				mustImport(t, b, logOf(t, c.log...))
				assert.Equal(t, c.want, colours(t, b))
			})
		})
	}
}

func TestACommitIsNotTakenForAnotherMessageWithItsID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, red, blue := mqtest.New(t), with(halfRecord("a"), "colour", "red"), with(halfRecord("a"), "colour", "blue")
		mustImport(t, b, logOf(t, red, blue))
		_, err := b.NewProducer(mq.ProducerOptions{Group: "shop", Check: func(_ context.Context, half mq.Record) (bool, error) {
			return half.Properties["colour"] == "red", nil
		}})
		require.NoError(t, err)
		time.Sleep(time.Minute)
		mustImport(t, b, logOf(t, red, blue, committed(blue), committed(red)))
		assert.Equal(t, []string{"t blue", "t red"}, colours(t, b))
	})
}

// This spells out a stored key, which must go on being understood.
func TestAKeyWithoutItsSecondPartStillHolds(t *testing.T) {
	b := mqtest.New(t)
	key := fmt.Sprintf("mqctl/import/delay/%.16x", sha256.Sum256([]byte(`"t" "a" "" "" 1000000000000 0 a`)))
	require.NoError(t, b.Update(t.Context(), func(tx *mq.Tx) error { return tx.Put(key, []byte(`{"Held":1}`)) }))
	n := mustImport(t, b, logOf(t, record("t", "a", "REAL_TOPIC", "t", "REAL_QID", "0", "DELAY", "1")))
	assert.EqualValues(t, 1, n.Earlier)
	assert.Empty(t, kept(t, b))
}
