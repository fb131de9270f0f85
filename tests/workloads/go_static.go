// Computes in goroutines that only preemption, which Go does by SIGURG, can stop for the collector.
package main

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
)

//go:noinline
func goroutineWork(state uint64) uint64 {
	for i := 0; i < 250_000_000; i++ {
		state = state*6364136223846793005 + state>>7
	}
	return state
}

//go:noinline
func worker(results chan uint64) { results <- goroutineWork(1) }

func main() {
	results := make(chan uint64)
	go worker(results)
	go worker(results)
	runtime.Gosched()
	runtime.GC()
	if <-results == <-results {
		fmt.Println(filepath.Base(os.Args[0]), "ok")
	}
}
