// Package web tests the dashboard of real nodes, in headless Chromium. The race detector cannot see into either, so its
// pass leaves these tests out.
package web
