package dashboard

import (
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"strings"
	"sync"
)

//go:embed web
var web embed.FS

// scripts are the page's files of code, which share one scope. app.js starts the page, and so comes last.
var scripts = []string{
	"uplot/uPlot.iife.min.js", "dom.js", "format.js", "api.js", "dialogs.js", "table.js", "message.js",
	"charts.js", "heatmap.js", "events.js", "advice.js", "verdict.js", "controls.js", "members.js", "versions.js", "stuck.js",
	"keys.js", "key.js", "letterfilter.js", "letters.js", "letter.js", "replay.js", "theme.js", "login.js", "app.js",
}

// A document is the page, and the Content-Security-Policy that allows only its own script and style.
type document struct {
	html   []byte
	policy string
}

// page builds the document, once. Its scripts and styles go inside it, so no file has to be served without the token.
var page = sync.OnceValue(func() document {
	// join returns the text of some files, and its hash as a source for the policy.
	join := func(names ...string) (text, source string) {
		for _, name := range names {
			file, err := web.ReadFile("web/" + name)
			if err != nil {
				panic(err) // it is embedded
			}
			text += strings.ReplaceAll(string(file), "\r\n", "\n")
		}
		sum := sha256.Sum256([]byte(text))
		return text, "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
	}
	html, _ := join("index.html")
	style, styleSource := join("uplot/uPlot.min.css", "style.css")
	script, scriptSource := join(scripts...)
	return document{
		html: []byte(strings.NewReplacer("<style></style>", "<style>"+style+"</style>", "<script></script>", "<script>"+script+"</script>").Replace(html)),
		policy: "default-src 'none'; script-src " + scriptSource + "; style-src " + styleSource +
			"; img-src data:; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
	}
})
