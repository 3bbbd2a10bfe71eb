// Package manual tests the README and the pages under docs/. It runs their
// commands and Go examples against the mock, parses their configurations and
// follows their links. It has no code but its tests.
package manual
