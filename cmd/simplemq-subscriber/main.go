// Command simplemq-subscriber runs commands for the messages of a queue, as a Jsonnet config describes.
package main

import "github.com/subscriber/subscriber/cli"

func main() { cli.App{}.Main() }
