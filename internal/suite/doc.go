// Package suite holds the black-box tests of the whole queue. They use the
// public API on real files, and testhook for the faults that no call can cause.
//
// A file's name begins with its feature: send, consume, timer, update, admin, log, observe,
// room, file, durability or damage. The model files check them all together, and rig has what all use.
package suite
