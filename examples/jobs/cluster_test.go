//go:build !race

// RocketMQ's Go client has races of its own.

package main

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq/mqtest"
)

func TestTheShopAndItsWorkersMeetOnACluster(t *testing.T) {
	standIn := mqtest.New(t)
	cluster := "rocketmq://" + mqtest.Serve(t, standIn)
	_, stopShop := start(t, "-only", "shop", "-dial", cluster)
	_, stopWorkers := start(t, "-only", "workers", "-dial", cluster)

	isAcked := func(d mqtest.Delivery) bool { return d.Outcome == mqtest.Acked }
	mqtest.WaitSent(t, standIn, "orders", 1, patience) // A visit before that one has filled a cart.
	for _, group := range []string{"workers", "partner"} {
		mqtest.WaitDeliveries(t, standIn, group, 1, patience)
		require.Eventually(t, func() bool { return slices.ContainsFunc(mqtest.Deliveries(t, standIn, group), isAcked) }, patience, 20*time.Millisecond)
	}
	stopWorkers()
	stopShop()
}
