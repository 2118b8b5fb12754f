// A plain script, so that it runs before the first paint.
document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
