// A virtualized grid of cards: only the rows in view exist in the DOM.
class CardList {
  static MIN_CARD_WIDTH = 116;
  static CARD_HEIGHT = 156;

  constructor(element, renderCard) {
    Object.assign(this, { element, renderCard, items: [], cards: new Map(), columnCount: 1 });
    this.container = element.firstElementChild;
    element.addEventListener("scroll", () => this.renderViewport(), { passive: true });
    new ResizeObserver(() => this.setItems(this.items)).observe(element);
  }

  get rowsPerPage() {
    return Math.max(1, Math.floor(this.viewportHeight / CardList.CARD_HEIGHT));
  }

  setItems(items) {
    this.items = items;
    this.viewportHeight = this.element.clientHeight;
    this.columnCount = Math.max(1, Math.floor(this.container.clientWidth / CardList.MIN_CARD_WIDTH));
    this.container.style.height = `${Math.ceil(items.length / this.columnCount) * CardList.CARD_HEIGHT}px`;
    this.container.replaceChildren();
    this.cards.clear();
    this.renderViewport();
  }

  renderViewport() {
    const { columnCount, cards } = this;
    const firstRow = Math.floor(this.element.scrollTop / CardList.CARD_HEIGHT);
    const start = Math.max(0, firstRow - 1) * columnCount;
    const end = Math.min(this.items.length, (firstRow + this.rowsPerPage + 3) * columnCount);
    for (const [index, card] of cards) {
      if (index >= start && index < end) continue;
      card.remove();
      cards.delete(index);
    }
    for (let index = end - 1; index >= start; index--) if (!cards.has(index)) this.renderItem(index);
  }

  renderItem(index) {
    const { columnCount } = this;
    const card = this.renderCard(this.items[index]);
    Object.assign(card, { id: `card-${index}`, role: "option", ariaPosInSet: index + 1, ariaSetSize: this.items.length });
    Object.assign(card.style, {
      left: `${(100 * (index % columnCount)) / columnCount}%`,
      top: `${Math.floor(index / columnCount) * CardList.CARD_HEIGHT}px`,
      width: `${100 / columnCount}%`,
      height: `${CardList.CARD_HEIGHT}px`,
    });
    if (this.cards.has(index)) this.cards.get(index).replaceWith(card);
    else this.container.insertBefore(card, this.cards.get(index + 1) ?? null);
    this.cards.set(index, card);
  }

  refreshItems(items) {
    const stale = new Set(items);
    for (const index of this.cards.keys()) if (stale.has(this.items[index])) this.renderItem(index);
  }

  selectItem(item) {
    const index = this.items.indexOf(item);
    if (index < 0) return this.element.removeAttribute("aria-activedescendant");
    const top = Math.floor(index / this.columnCount) * CardList.CARD_HEIGHT;
    const minScrollTop = top + CardList.CARD_HEIGHT + 12 - this.viewportHeight;
    this.element.scrollTop = Math.min(top, Math.max(this.element.scrollTop, minScrollTop));
    this.renderViewport();
    for (const [cardIndex, card] of this.cards) card.ariaSelected = cardIndex === index;
    this.element.setAttribute("aria-activedescendant", `card-${index}`);
  }
}
