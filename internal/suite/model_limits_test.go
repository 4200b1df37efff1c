package suite_test

import (
	"slices"
	"time"
)

// This file has the model's rules for a group whose keys take turns.

// modelKey is what one OrderKey has used of its limits, across a group's topics.
type modelKey struct {
	notBefore time.Time // for its rate
	pausedTo  time.Time // for the first pause of an outage
	// probesAt has the times at which a pause may end. The broker forgets the outage of a key that has nothing ready, so which is not known.
	probesAt []time.Time
	leases   []*modelLease
}

func (g *modelGroup) takesTurns() bool { return modelGroups[g.name].opts.KeyConcurrency > 0 }

// shareKeys follows a join. A group's topics have their keys' limits in common.
func (b *modelBroker) shareKeys(g *modelGroup) {
	for _, other := range b.groups() {
		if other.name == g.name && other.keys != nil {
			g.keys = other.keys
		}
	}
	if g.keys == nil {
		g.keys = map[string]*modelKey{}
	}
}

func (g *modelGroup) keyOf(j *modelJob) *modelKey {
	if !g.takesTurns() || g.keys == nil {
		return new(modelKey)
	}
	if g.keys[j.OrderKey] == nil {
		g.keys[j.OrderKey] = new(modelKey)
	}
	k := g.keys[j.OrderKey]
	k.leases = slices.DeleteFunc(k.leases, func(l *modelLease) bool { return !l.live() || l.member.closed })
	return k
}

// limits reports whether a job's key may have no delivery now.
func (g *modelGroup) limits(j *modelJob) bool {
	k := g.keyOf(j)
	isFull := g.takesTurns() && j.OrderKey != "" && len(k.leases) >= modelGroups[g.name].opts.KeyConcurrency
	return isFull || k.notBefore.After(time.Now()) || k.pausedTo.After(time.Now())
}

// mayBeInOutage reports whether a job's key may be pausing, or waiting for a probe's answer.
func (g *modelGroup) mayBeInOutage(j *modelJob) bool {
	k := g.keyOf(j)
	return len(k.probesAt) > 0 && (len(k.leases) > 0 || slices.ContainsFunc(k.probesAt, time.Now().Before))
}

func (k *modelKey) noteDelivery(l *modelLease) {
	k.leases = append(k.leases, l)
	if rate := modelGroups[l.group.name].opts.KeyRate; rate > 0 && l.OrderKey != "" {
		k.notBefore = time.Now().Add(time.Duration(float64(time.Second) / rate))
	}
}

func (k *modelKey) noteOutage() {
	if len(k.probesAt) == 0 {
		k.pausedTo = time.Now().Add(time.Second)
	}
	for pause := time.Second; pause < 2*time.Minute; pause *= 2 {
		k.probesAt = append(k.probesAt, time.Now().Add(min(pause, time.Minute)))
	}
}

func (k *modelKey) noteAck() { k.pausedTo, k.probesAt = time.Time{}, nil }

// times returns those at which the key may be freed.
func (k *modelKey) times() []time.Time { return append([]time.Time{k.notBefore}, k.probesAt...) }
