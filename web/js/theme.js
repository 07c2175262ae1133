// Not a module, so that it runs before the first paint and the page never flashes in the other theme.
document.documentElement.dataset.theme = JSON.parse(localStorage.getItem("treadle.settings"))?.theme ?? "";
