// Package docs is the manual. Its tests check the manual's commands, configs, code and links.
package docs
