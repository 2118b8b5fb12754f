"""Ranking a repository's files for a card, and the index that is kept for it."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.board.board import Board
from orchestrator.home import Home
from orchestrator.search.code import relevant_files
from orchestrator.workspaces.tracked import TrackedFiles
from tests.support.git import commit_files, planned, sh, state_of

SHOP = {
    "shop/invoices.py": "class InvoiceBook:\n    def total_due(self):\n        return sum(self.lines)\n",
    "shop/mail.py": "from shop.invoices import InvoiceBook\n\ndef send_reminder(book):\n    send(book.total_due())\n",
    "tests/test_invoices.py": "def test_total_due():\n    assert InvoiceBook().total_due() == 0  # invoice total due\n",
    "web/cart.ts": "export function applyCoupon(cart: Cart) {\n  return cart\n}\n",
    "api/limits.go": "func (l *Limiter) RefillBucket() {\n}\n",
    "shop/tax/__init__.py": "RATE = 20\n",
    "docs/退款.md": "# 退款流程\n",
}


@pytest.fixture
def shop(repository):
    commit_files(repository, SHOP)
    return repository


@pytest.fixture
def found(triago, shop):
    def files_for(title, body="", kind="worktree"):
        return files_of(triago.card(title, "--body", body, "--workspace", f"{kind}:{shop}"))

    return files_for


@pytest.fixture
def reads(monkeypatch):
    """The paths whose contents have been read."""
    paths, texts = [], TrackedFiles.texts
    monkeypatch.setattr(TrackedFiles, "texts", lambda self, wanted: texts(self, paths.extend(wanted) or wanted))
    return paths


def files_of(task_id):
    board = Board.locate(Home.locate())
    with board.read() as store:
        return relevant_files(board, store, store.tasks.get(task_id))


def indexes(home):
    return sorted((home / "triago/code-index").iterdir())


@pytest.mark.parametrize("kind", ["worktree", "dir"])
@pytest.mark.parametrize(
    ("title", "body", "best"),
    [
        ("total_due() is off by a cent", "", "shop/invoices.py"),
        ("The test of total_due is flaky", "", "tests/test_invoices.py"),
        ("Coupons are applied twice", "", "web/cart.ts"),
        ("The bucket never refills", "", "api/limits.go"),
        ("Crash", 'File "C:\\env\\lib\\shop\\mail.py", line 4', "shop/mail.py"),
        ("Wrong value", "See shop.tax.VAT", "shop/tax/__init__.py"),
        ("修改退款说明", "", "docs/退款.md"),
    ],
)
def test_the_best_file_comes_first(found, kind, title, body, best):
    assert found(title, body, kind)[0] == best


def test_a_card_with_no_match_or_no_repository_has_no_files(triago, found, shop, tmp_path):
    assert found("Zebras", '" OR * NEAR(') == []
    assert files_of(triago.card("invoices")) == []
    (tmp_path / "plain").mkdir()
    assert files_of(triago.card("invoices", "--workspace", f"dir:{tmp_path / 'plain'}")) == []
    card = triago.card("invoices", "--workspace", f"worktree:{shop}")
    shop.rename(tmp_path / "moved")
    assert files_of(card) == []


def test_related_lists_the_files_and_changes_nothing(triago, shop):
    card = triago.card("Coupons are applied twice", "--workspace", f"worktree:{shop}")
    before = triago.show(card), state_of(shop)
    assert triago("related", card, "--json").json["files"] == [{"path": "web/cart.ts"}]
    assert (triago.show(card), state_of(shop)) == before


def test_a_planned_card_keeps_to_its_base_commit_and_only_changes_are_read(triago, model, found, shop, request):
    root, subtask, *_ = planned(triago, model, "--workspace", f"worktree:{shop}")
    for task_id in (root, subtask):
        triago("comment", task_id, "Mind the coupon")
    commit_files(shop, {"web/cart.ts": "let empty\n", "web/coupon.ts": "let coupon\n"})
    (shop / "api/limits.go").write_text("// coupon, not committed\n")
    reads = request.getfixturevalue("reads")
    assert found("coupon") == ["web/coupon.ts"]
    assert files_of(root) == files_of(subtask) == ["web/cart.ts"]
    assert reads == ["web/cart.ts", "web/coupon.ts"]


def test_a_folder_is_searched_as_it_is_now(found, shop):
    assert found("coupon", kind="dir") == ["web/cart.ts"]
    (shop / "web/cart.ts").unlink()
    (shop / "api/limits.go").write_text("// coupon\n")
    (shop / "untracked.go").write_text("// coupon\n")
    assert found("coupon", kind="dir") == ["api/limits.go"]


@pytest.mark.parametrize("kind", ["worktree", "dir"])
def test_secrets_links_and_binaries_are_never_found(found, shop, home, tmp_path, kind):
    (tmp_path / "outside").write_text("walrus")
    (shop / "walrus-link").symlink_to(tmp_path / "outside")
    hidden = {".env": "walrus", "secrets/walrus.py": "walrus", "walrus.log": "walrus", "walrus.png": "walrus\0"}
    commit_files(shop, hidden | {"settings.py": 'API_KEY = "narwhal"\n'})
    sh(shop, "git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),walrus-module; git commit -qm Module")
    assert found("walrus narwhal", kind=kind) == []
    assert set(found("Look", " ".join(hidden), kind)).isdisjoint(hidden)
    (index,) = indexes(home)
    assert not any(word in index.read_bytes() for word in (b"narwhal", b".env", b"secrets/"))
    assert [stat.S_IMODE(path.stat().st_mode) for path in (index, index.parent)] == [0o600, 0o700]


def test_a_folder_that_became_a_link_is_not_followed(found, shop, tmp_path):
    (shop / "web").rename(tmp_path / "elsewhere")
    (shop / "web").symlink_to(tmp_path / "elsewhere")
    assert found("coupon", kind="dir") == []


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("vendor/walrus.go", "walrus"),
        ("web/walrus.js", "walrus();" * 500),
        ("api/walrus.go", "// Code generated by protoc. DO NOT EDIT.\nwalrus"),
        ("made/walrus.py", "walrus"),
        ("data/walrus.csv", "walrus\n" * 150_000),
    ],
    ids=["vendored", "minified", "generated", "marked", "huge"],
)
@pytest.mark.one_quick_case
def test_a_file_that_nobody_edits_is_found_only_by_its_name(found, shop, path, text):
    commit_files(shop, {path: text, ".gitattributes": "made/* linguist-generated\n"})
    assert found("walrus") == []
    assert found(f"Remove {path}")[0] == path


@pytest.mark.parametrize("kind", ["worktree", "dir"])
def test_odd_names_and_encodings(found, shop, kind):
    (shop / "wide.cs").write_text("walrus", encoding="utf-16")
    (shop / "latin.c").write_bytes(b"caf\xe9 walrus")
    commit_files(shop, dict.fromkeys(("a b\tc\n.py", "-:(x)*.py", os.fsdecode(b"\xff.py")), "walrus"))
    assert set(found("walrus", kind=kind)) == {"a b\\tc\\n.py", "-:(x)*.py", "\\xff.py", "wide.cs", "latin.c"}


@pytest.mark.parametrize("damage", ["printf nonsense > *.db", "truncate -s 5000 *.db", "rm -r $PWD; touch $PWD"])
@pytest.mark.one_quick_case
def test_an_index_that_is_damaged_or_cannot_be_kept_changes_no_answer(found, home, damage):
    before = found("invoice total")
    sh(home / "triago/code-index", damage.replace("*.db", indexes(home)[0].name))
    assert found("invoice total") == before != []


def test_askers_at_once_index_each_file_once(triago, shop, reads):
    card = triago.card("coupon", "--workspace", f"worktree:{shop}")
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(files_of, [card] * 4)) == [["web/cart.ts"]] * 4
    assert len(reads) == len(set(reads))


@pytest.mark.one_quick_case
def test_old_versions_and_unused_indexes_are_dropped(found, shop, home):
    commit_files(shop, {f"old/{number}.py": "walrus" for number in range(250)})
    found("walrus", kind="dir")
    (unused,) = indexes(home)
    os.utime(unused, (0, 0))
    assert len(found("walrus")) == 10
    sh(shop, "git rm -rq old")
    commit_files(shop, {"new.py": "narwhal"})
    assert found("walrus narwhal") == ["new.py"]
    (index,) = indexes(home)
    assert index != unused and b"old/" not in index.read_bytes()
