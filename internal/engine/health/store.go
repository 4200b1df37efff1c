package health

import (
	"cmp"
	"fmt"
	"time"
)

// longOpen is how long a transaction may stay open. That leaves time for several checks.
const longOpen = 5 * time.Minute

// Store is the facts that are no group's.
type Store struct {
	// Failure is why the store refuses all writes, if it does.
	Failure string
	// MaxBytes is 0 without a quota.
	MaxBytes int64
	Room     Room
	Refusals Refusals
	Drops    []Drop
	// OpenHalves counts the open transactions. One of the oldest began at HalfSince, for HalfTopic.
	OpenHalves, HalfSince int64
	HalfTopic             string
	Damaged, OnewayLost   int64
}

// Room is the twin of mq.RoomStats.
type Room struct {
	Unconsumed, DeadLetters, History, Delayed, DedupKeys, Keys, Other, Reserved int64
	SlowestGroup, SlowestTopic                                                  string
}

// Held returns the bytes that cannot give way to new messages. It leaves out Other, much of which may be garbage.
func (r Room) Held() int64 {
	return r.Unconsumed + r.DeadLetters + r.Delayed + r.DedupKeys + r.Keys + r.Reserved
}

// Refusals is the sends and Updates that have found no room.
type Refusals struct {
	Episode
	// These are of the last: its error, its size, and Room.Held at the time, or 0 if that is not known.
	Error       string
	Bytes, Held int64
	// ByDisk says that the disk was full, and not the quota.
	ByDisk bool
}

// Drop is the unconsumed messages that a topic has given up.
type Drop struct {
	Episode
	Topic string
	// HasGroups says that some group reads it. Otherwise its MaxAge is only how long it keeps messages.
	HasGroups bool
	// ForRoom says that DropOldest took the last of them, and not MaxAge.
	ForRoom bool
}

func (f *Facts) ofStore() (all []Concern) {
	if f.Failure != "" {
		all = append(all, Concern{
			Kind: Failed, Summary: "The store cannot be written.", Error: f.Failure,
			Advice: "Mend the cause, and reopen the store.",
		})
	}
	all = append(all, f.ofRoom()...)
	if f.OpenHalves > 0 && f.isOlder(f.HalfSince, longOpen) {
		all = append(all, Concern{
			Kind: Halves, Topic: f.HalfTopic, Count: f.OpenHalves, Since: f.HalfSince,
			Summary: fmt.Sprintf("A transaction for topic %q stays open (%s in all).", f.HalfTopic, plural(f.OpenHalves, "open transaction")),
			Advice:  "Its message is held until a producer of its group runs with a Check that commits it or rolls it back.",
		})
	}
	if f.Damaged > 0 {
		all = append(all, Concern{
			Kind: Damaged, Count: f.Damaged, Summary: fmt.Sprintf("The store has set aside %s.", plural(f.Damaged, "damaged record")),
			Advice: "Run mqctl verify to check the whole file.",
		})
	}
	if f.OnewayLost > 0 {
		all = append(all, Concern{
			Kind: Lost, Count: f.OnewayLost, Summary: fmt.Sprintf("%s could not be stored.", plural(f.OnewayLost, "one-way send")),
			Advice: "The application's log has the cause.",
		})
	}
	return all
}

// ofRoom warns that room is short only while nothing worse has come of it.
func (f *Facts) ofRoom() (all []Concern) {
	isShort := f.isNearlyFull()
	if r := f.Refusals; r.GoesOn(f.Now) && !f.isRelieved() {
		c := f.filledBy(r.ByDisk)
		c.Kind, c.Count, c.Since, c.Error = Refusing, r.Count, r.First, r.Error
		c.Summary = fmt.Sprintf("Sends are being refused for lack of room (%s so far).", plural(r.Count, "refusal"))
		all, isShort = append(all, c), false
	}
	for _, d := range f.Drops {
		if !d.GoesOn(f.Now) || !d.ForRoom && !d.HasGroups {
			continue
		}
		cause, advice := "at its MaxAge", "Consume the topic sooner, or raise its MaxAge."
		if d.ForRoom {
			cause, advice, isShort = "to make room", f.filledBy(f.MaxBytes == 0).Advice, false
		}
		all = append(all, Concern{
			Kind: Dropping, Topic: d.Topic, Count: d.Count, Since: d.First, Advice: advice,
			Summary: fmt.Sprintf("Messages of topic %q are being dropped unconsumed, %s (%s so far).", d.Topic, cause, plural(d.Count, "message")),
		})
	}
	if isShort {
		c := f.filledBy(false)
		c.Kind, c.Summary = NearlyFull, "The store is nearly at its quota."
		all = append(all, c)
	}
	return all
}

// isRelieved reports whether a good part of what filled the store at the last refusal has gone.
func (f *Facts) isRelieved() bool { return f.Room.Held() < f.Refusals.Held/4*3 }

// isNearlyFull counts Other, which may be garbage, only if the rest fills half of the quota.
// Large messages are refused long before the quota is used, so it leaves room for one like the last that was.
func (f *Facts) isNearlyFull() bool {
	held := f.Room.Held()
	if r := f.Refusals; !r.ByDisk && !f.isRelieved() && !f.isOlder(r.Last, time.Hour) {
		held += r.Bytes
	}
	return f.MaxBytes > 0 && held >= f.MaxBytes/2 && held+f.Room.Other >= f.MaxBytes/10*9
}

// filledBy returns the Advice for the largest part of the store, with the Group and Topic to look at.
func (f *Facts) filledBy(isDiskFull bool) (c Concern) {
	r := f.Room
	switch backlog := r.Unconsumed + r.Reserved; max(backlog, r.DeadLetters, r.Delayed, r.DedupKeys, r.Keys) {
	case 0:
		c.Advice = "The store itself holds little: send less at once"
	case backlog:
		c.Group, c.Topic = r.SlowestGroup, r.SlowestTopic
		c.Advice = fmt.Sprintf("Unconsumed messages fill it, and group %q is furthest behind, on topic %q: let it catch up, seek it forward or delete it", c.Group, c.Topic)
		if c.Group == "" {
			c.Advice = "Topics that no group reads fill it: consume them, give them a MaxAge or delete them"
		}
	case r.DeadLetters:
		for name, n := range f.DeadLetters {
			if cmp.Or(cmp.Compare(n, f.DeadLetters[c.Group]), cmp.Compare(c.Group, name)) > 0 {
				c.Group = name
			}
		}
		c.Topic = deadTopic(c.Group)
		c.Advice = fmt.Sprintf("Dead letters fill it, and group %q has the most: redrive or discard them", c.Group)
	case r.Delayed:
		c.Advice = "Scheduled messages and open transactions fill it: cancel or resolve some"
	case r.DedupKeys:
		c.Advice = "Dedup keys fill it: shorten DedupWindow"
	default:
		c.Advice = "The application's own keys fill it: delete some in an Update"
	}
	if isDiskFull {
		c.Advice += ", or free some disk space."
	} else {
		c.Advice += ", or raise MaxBytes."
	}
	return c
}
