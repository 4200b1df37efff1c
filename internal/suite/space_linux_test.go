package suite_test

import (
	"testing"
	"testing/synctest"
)

func TestSpaceModelOnAFullDisk(t *testing.T) {
	skipIfShort(t)
	if !inOwnMountNamespace(t) {
		return
	}
	eachSpaceSeed(t, diskLimit, func(t *testing.T, shape spaceShape, total *spaceTotals) {
		d := newSmallDisk(t, "tmpfs", shape.room)
		synctest.Test(t, func(t *testing.T) { runSpaceModel(d.rig(t, shape.options), shape, total) })
	})
}
