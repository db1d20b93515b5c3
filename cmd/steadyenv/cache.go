package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/steadyenv/steadyenv/internal/base/settings"
	"github.com/steadyenv/steadyenv/internal/host/cache"
)

func cacheCommand() *cobra.Command {
	with := func(do func(*cache.Store) error) func(*cobra.Command, []string) error {
		return func(*cobra.Command, []string) error {
			s, err := settings.Read()
			if err != nil {
				return err
			}
			store := cache.Open(s)
			if store == nil {
				fmt.Println("The cache is off.")
				return nil
			}
			return do(store)
		}
	}
	cmd := &cobra.Command{Use: "cache", Short: "List or clear the snapshots", Args: cobra.NoArgs, RunE: with(listCache)}
	cmd.AddCommand(
		&cobra.Command{Use: "list", Short: "List the cache's entries", Args: cobra.NoArgs, RunE: with(listCache)},
		&cobra.Command{Use: "clear", Short: "Delete all entries; downloaded binaries stay", Args: cobra.NoArgs, RunE: with(clearCache)})
	return cmd
}

func listCache(store *cache.Store) error {
	entries, err := store.List()
	if len(entries) > 0 {
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "KIND\tKEY\tSIZE\tLAST USED\tCONTENT")
		for _, e := range entries {
			fmt.Fprintf(table, "%s\t%.12s\t%s\t%s\t%s\n", cmp.Or(e.Kind, "damaged"), e.Key, megabytes(e.Size), e.Used.Format(time.DateTime), e.Summary)
		}
		err = errors.Join(err, table.Flush())
	}
	_, printing := fmt.Println(summarise(store, entries))
	return errors.Join(err, printing)
}

func clearCache(store *cache.Store) error {
	entries, err := store.List()
	if err := errors.Join(err, store.Clear()); err != nil {
		return err
	}
	fmt.Println("Deleted", summarise(store, entries))
	return nil
}

func summarise(store *cache.Store, entries []cache.Entry) string {
	var size int64
	for _, e := range entries {
		size += e.Size
	}
	return fmt.Sprintf("%d entries, %s, in %s", len(entries), megabytes(size), store.Dir)
}

func megabytes(size int64) string { return fmt.Sprintf("%.1f MB", float64(size)/(1<<20)) }
