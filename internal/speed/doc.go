// Package speed has the benchmarks behind docs/performance.md. Each measures once, so run them with -benchtime 1x.
package speed
