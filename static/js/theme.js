// Runs before the first paint, so that a dark page never flashes white.
(() => {
  const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
  const systemTheme = () => (systemIsDark.matches ? "dark" : "light");
  const root = document.documentElement;

  function apply() {
    root.dataset.theme = localStorage.getItem("kvdash-theme") ?? systemTheme();
    document.dispatchEvent(new Event("themechange"));
  }

  document.addEventListener("click", (event) => {
    if (!event.target.closest("[data-theme-switch]")) return;
    const theme = root.dataset.theme === "dark" ? "light" : "dark";
    if (theme === systemTheme()) localStorage.removeItem("kvdash-theme");
    else localStorage.setItem("kvdash-theme", theme);
    apply();
  });
  systemIsDark.addEventListener("change", apply);
  apply();
})();
