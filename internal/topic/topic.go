// Package topic matches routing keys as an AMQP topic exchange does.
package topic

import "strings"

// A Pattern is words with dots between them. * stands for one word, and # for none or more.
type Pattern struct{ words []string }

// Compile returns a pattern. Every string is one.
func Compile(pattern string) *Pattern { return &Pattern{wordsOf(pattern)} }

// wordsOf gives the empty string no words, as RabbitMQ does.
func wordsOf(s string) []string {
	if s == "" {
		return nil
	}
	return strings.Split(s, ".")
}

// Matches takes no longer than the key's words times the pattern's.
func (p *Pattern) Matches(key string) bool {
	words := wordsOf(key)
	next := 0      // in the pattern
	lastHash := -1 // in the pattern
	afterHash := 0 // the first word of the key that this # has not taken
	for word := 0; word < len(words); {
		switch {
		case next < len(p.words) && p.words[next] == "#":
			lastHash = next
			afterHash = word
			next++
		case next < len(p.words) && (p.words[next] == "*" || p.words[next] == words[word]):
			next++
			word++
		case lastHash >= 0: // let it take one more word, and try the rest again
			afterHash++
			word = afterHash
			next = lastHash + 1
		default:
			return false
		}
	}
	for next < len(p.words) && p.words[next] == "#" {
		next++
	}
	return next == len(p.words)
}
