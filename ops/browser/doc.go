// Package browser tests the dashboard in Chromium, on SQLite and PostgreSQL. It
// is a module of its own, so that users do not download the browser's driver.
//
// To look at every page, at the widths of a phone and a desk, light and dark:
//
//	go test -run 'Dashboard/SQLite/FitsEveryScreen' -screenshots DIR
package browser
