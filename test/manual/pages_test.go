package manual

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/internal/config"
)

var (
	root  = must(filepath.Abs("../.."))
	pages = readPages()

	fence   = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")
	link    = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading = regexp.MustCompile(`(?m)^#+ (.*)$`)
	// notInAnchor is what GitHub leaves out of a heading's anchor.
	notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type page struct{ path, text string }

func readPages() (pages []page) {
	for _, path := range slices.Concat(must(filepath.Glob(filepath.Join(root, "*.md"))), must(filepath.Glob(filepath.Join(root, "docs", "*.md")))) {
		pages = append(pages, page{path, strings.ReplaceAll(string(must(os.ReadFile(path))), "\r\n", "\n")})
	}
	return pages
}

func pageNamed(name string) page {
	return pages[slices.IndexFunc(pages, func(p page) bool { return p.name() == name })]
}

func (p page) name() string { return filepath.Base(p.path) }

func (p page) prose() string { return fence.ReplaceAllString(p.text, "") }

// blocks returns the page's code blocks in a language.
func (p page) blocks(language string) (blocks []string) {
	for _, match := range fence.FindAllStringSubmatch(p.text, -1) {
		if match[1] == language {
			blocks = append(blocks, match[2])
		}
	}
	return blocks
}

func (p page) hasAnchor(anchor string) bool {
	return slices.ContainsFunc(heading.FindAllStringSubmatch(p.prose(), -1), func(match []string) bool {
		return anchor == strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-")
	})
}

func TestLinksLeadSomewhere(t *testing.T) {
	for _, p := range pages {
		for _, match := range link.FindAllStringSubmatch(p.prose(), -1) {
			if strings.Contains(match[1], "://") {
				continue
			}
			file, anchor, _ := strings.Cut(match[1], "#")
			path := p.path
			if file != "" {
				path = filepath.Join(filepath.Dir(p.path), file)
			}
			if _, err := os.Stat(path); err != nil {
				t.Errorf("%s links to %s, which does not exist", p.name(), match[1])
			} else if anchor != "" && !pageNamed(filepath.Base(path)).hasAnchor(anchor) {
				t.Errorf("%s links to %s, which is no heading", p.name(), match[1])
			}
		}
	}
}

func TestTheReadmeListsEveryPage(t *testing.T) {
	_, list, _ := strings.Cut(pageNamed("README.md").text, "## Manual")
	for _, p := range pages {
		if filepath.Dir(p.path) != root && !strings.Contains(list, "(docs/"+p.name()+")") {
			t.Errorf("the README's table lacks %s", p.name())
		}
	}
}

// A block in a language that no test here knows would go unchecked.
func TestBlocksAreInAKnownLanguage(t *testing.T) {
	for _, p := range pages {
		for _, match := range fence.FindAllStringSubmatch(p.text, -1) {
			if !slices.Contains([]string{"", "sh", "go", "yaml", "json", "js"}, match[1]) {
				t.Errorf("%s has a block marked %q", p.name(), match[1])
			}
		}
	}
}

func TestConfigurationsParse(t *testing.T) {
	for _, p := range pages {
		for _, block := range p.blocks("yaml") {
			if _, err := config.Parse(p.name(), []byte(block)); err != nil {
				t.Error(err)
			}
		}
	}
}
