package mqhttp_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

func (r *rig) store(m mq.Message) string {
	r.t.Helper()
	p, err := r.NewProducer(mq.ProducerOptions{})
	require.NoError(r.t, err)
	result, err := p.Send(r.t.Context(), m)
	require.NoError(r.t, err)
	return result.ID
}

func TestOneSearchCoversStoredScheduledAndDeadMessages(t *testing.T) {
	r := newRig(t)
	id := r.store(mq.Message{Topic: "a", Body: []byte("a"), Keys: []string{"K"}})
	r.store(mq.Message{Topic: "b", Body: []byte("b"), Keys: []string{"K"}})
	r.fail(mq.ConsumerOptions{Group: "g", Topics: []string{"a", "b"}, MaxAttempts: 1}, 2)
	r.store(mq.Message{Topic: "a", Body: []byte("later"), UniqueKey: "K", Delay: time.Hour})

	assert.Equal(t, []string{"", "", "dead", "dead", "scheduled"}, column(r.all("search?key=K&limit=2"), "state"))
	assert.Equal(t, []string{"later", "a", "a"}, column(r.all("search?key=K&topic=a&order=newest&limit=1"), "body"))
	assert.Equal(t, []string{"", "g"}, column(r.all("search?key="+id), "group"))
	r.expect(http.StatusBadRequest, "GET search", "")
	r.expect(http.StatusNotFound, "GET search?key=K&topic=none", "")

	unread := r.store(mq.Message{Topic: "unread", Body: []byte("x")})
	assert.Empty(t, r.get("topics/unread/message?id="+unread).child("groups").list("items"), "g has dead letters, but of other topics")

	// The letter is all that is left.
	r.expect(http.StatusOK, "DELETE topics/a", "")
	for range 2 {
		found := r.get("topics/a/message?id=" + id)
		assert.Equal(t, "a", found.child("message")["body"])
		assert.Equal(t, []string{"dead"}, column(found.child("groups").list("items"), "state"))
		r.request("DELETE groups/g", "")
	}
	r.expect(http.StatusNotFound, "GET topics/b/message?id="+id, "")
}

func TestASearchGoesBackOverLongStretches(t *testing.T) {
	r := newRig(t)
	filler := make([]byte, 600<<10)
	_, _ = rand.Read(filler)
	var want []string
	for i := range 6 {
		want = append(want, fmt.Sprint(i))
		r.store(mq.Message{Topic: "t", Body: []byte(want[i]), Keys: []string{"K"}})
		r.store(mq.Message{Topic: "t", Body: filler})
	}
	slices.Reverse(want)
	assert.Equal(t, want, column(r.all("search?key=K&order=newest&limit=2"), "body"))
}

func TestAnOffsetTellsApartMessagesWithOneID(t *testing.T) {
	r := newRig(t)
	for _, body := range []string{"first", "second"} {
		entry := mq.Entry{RawRecord: mq.RawRecord{Topic: "t", Body: []byte(body)}}
		entry.SetProperty("UNIQ_KEY", "ONE")
		_, err := r.Log().Append(t.Context(), entry)
		require.NoError(t, err)
	}
	c, err := r.NewConsumer(mq.ConsumerOptions{Group: "g", Topic: "t"})
	require.NoError(t, err)
	d, err := c.Receive(t.Context())
	require.NoError(t, err)
	require.NoError(t, d.Save(t.Context(), bytes.Repeat([]byte("€"), 1000)))

	first := r.get(fmt.Sprint("topics/t/message?id=ONE&at=", d.CommitLogOffset))
	assert.Equal(t, "first", first.child("message")["body"])
	standing := first.child("groups").list("items")[0]
	assert.Subset(t, standing, object{"state": "in-flight", "savedSize": 3000.0, "saved": string(bytes.Repeat([]byte("€"), 682))})
	assert.Contains(t, standing, "deliveredAt")
	for _, at := range []string{"", "7", "99999999999", "x"} {
		newest := r.get("topics/t/message?id=ONE&at=" + at)
		assert.Equal(t, "second", newest.child("message")["body"], at)
		assert.Equal(t, []string{"ready"}, column(newest.child("groups").list("items"), "state"), at)
	}
}
