module github.com/mq/mq/examples/jobs

go 1.25.0

require (
	github.com/mq/mq v0.0.0
	github.com/stretchr/testify v1.12.1
	golang.org/x/sync v0.20.0
)

require (
	github.com/klauspost/compress v1.21.0 // indirect
	github.com/pierrec/lz4/v4 v4.1.34 // indirect
	go.etcd.io/bbolt v1.5.0 // indirect
	go.yaml.in/yaml/v3 v3.0.5 // indirect
	golang.org/x/sys v0.45.0 // indirect
)

// The example is not published, and always runs on the engine beside it.
replace github.com/mq/mq => ../..
