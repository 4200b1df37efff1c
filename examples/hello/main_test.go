package main

import "os"

func Example() {
	dir, previous := must(os.MkdirTemp("", "hello")), must(os.Getwd())
	defer os.RemoveAll(dir)
	must(dir, os.Chdir(dir))
	defer func() { must(previous, os.Chdir(previous)) }()

	main()
	// Output: tea <nil>
}
