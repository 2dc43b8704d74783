package web

import (
	"embed"
	"encoding/json"
	"io/fs"
	"net/http"
	"net/url"
	"strings"

	"github.com/souk/souk/node/api"
)

//go:embed page
var files embed.FS

func page() http.Handler {
	root, _ := fs.Sub(files, "page") // The name is valid.
	return http.FileServerFS(root)
}

// headers let a page load only the dashboard's own files. With no trusted types, no script can turn text into markup.
var headers = map[string]string{
	"Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'self'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
	"Cross-Origin-Opener-Policy":   "same-origin",
	"Cross-Origin-Resource-Policy": "same-origin",
	"X-Content-Type-Options":       "nosniff",
	"Referrer-Policy":              "same-origin",
	"Cache-Control":                "no-store",
}

// guard refuses what other sites' pages can make a browser send: a request under a name of theirs that they have pointed
// at this machine, and one from their origin that would change something. Any port will do, as ssh may forward another.
func guard(publicHost string, next http.Handler) http.Handler {
	origins := http.NewCrossOriginProtection()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range headers {
			w.Header().Set(name, value)
		}
		switch host := (&url.URL{Host: r.Host}).Hostname(); {
		case !loopback(host) && (host == "" || !strings.EqualFold(host, publicHost)):
			refuse(w, http.StatusForbidden, "the dashboard does not answer under this name; use the address that 'souk web' prints")
		case origins.Check(r) != nil:
			refuse(w, http.StatusForbidden, "the dashboard takes no request from another site's page")
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func refuse(w http.ResponseWriter, status int, why string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(api.Error{Message: why}) // Only a client that has gone makes it fail.
}
